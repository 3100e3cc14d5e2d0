"""From names and flags to a method and its model, refusing bad ones before any long work."""

import inspect
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import torch

from .code_digest import class_digest
from .errors import UserError, unknown
from .features.backbone import Backbone
from .features.store import Encoder, Store
from .features.views import Framing
from .files import cache_folder
from .machine import choose_device
from .method import Adaptation, Method
from .model import Model
from .options import ADAPT_PREFIX, flag
from .registry import Registry
from .result import AdaptSettings, Recipe
from .settings import ModelSettings, RunSettings
from .terminal import say

RESERVED = {*RunSettings.names(), "method", "dataset", "json", "help", "options"}
S = TypeVar("S", bound=ModelSettings)
MethodLike = str | Method | type[Method]


class Assembly(Generic[S]):
    """`flags` holds the fields of `settings`, the method's options, and the adaptation's."""

    def __init__(
        self, method: MethodLike, settings: type[S], flags: Mapping[str, Any], quiet: bool = False
    ) -> None:
        given = {name.replace("-", "_").removesuffix("_"): value for name, value in flags.items()}
        self.settings = settings.parse({name: given.pop(name) for name in settings.names() if name in given})
        self.device = choose_device(self.settings.device)
        self.registry = Registry(self.settings.plugin)
        if not quiet:
            report_failures(self.registry)
        self.adaptation = self._adaptation(given)
        kind = method_class(method, self.registry)
        known = [*settings.names(), *kind.Options.names()]
        if stray := given.keys() - known:
            raise unknown("option", flag(min(stray)), map(flag, known))
        inherited = method.options.model_dump() if isinstance(method, Method) else {}
        self.method = kind(kind.Options.parse(inherited | given))
        if not any(entry.value is kind for entry in self.registry.entries["method"].get(kind.name, [])):
            self.method.version = f"{kind.version}+{class_digest(kind)}"  # type: ignore[misc]
        self.backbone_name = self.settings.backbone or self.method.backbone
        if self.backbone_name not in self.registry.entries["backbone"]:
            from .features.timm_backbone import full_name

            self.backbone_name = full_name(self.backbone_name, self.registry.entries["backbone"])

    def model(self, framing: Framing, backbone: Backbone | None = None) -> Model:
        backbone = backbone or self.backbone()
        if backbone.from_scratch and not (self.method.uses.trains_backbone or self.adaptation):
            raise UserError(
                f"The backbone '{backbone.name}' has random weights and '{self.method.name}' does not "
                "train it. Choose a pretrained --backbone."
            )
        encoder = Encoder(backbone.to(self.device), framing, Store(cache_folder(self.settings.cache_dir)))
        recipe = self.recipe(None if backbone.from_scratch else encoder.weights)
        return Model(recipe, self.method, self.adaptation, encoder)

    def recipe(self, backbone_weights: str | None) -> Recipe:
        def described(part: Method | Adaptation) -> dict[str, Any]:
            return {
                "name": part.name,
                "version": str(part.version),
                "options": part.options.model_dump(mode="json"),
            }

        method = described(self.method)
        return Recipe(
            method=method["name"],
            method_version=method["version"],
            options=method["options"],
            backbone=self.backbone_name,
            backbone_weights=backbone_weights,
            adapt=None if self.adaptation is None else AdaptSettings(**described(self.adaptation)),
            seed=self.settings.seed,
        )

    def backbone(self) -> Backbone:
        torch.manual_seed(self.settings.seed)  # For a backbone from scratch.
        if self.backbone_name in self.registry.entries["backbone"]:
            backbone = self.registry.find("backbone", self.backbone_name)()
            backbone.name = self.backbone_name
            return backbone
        from .features.timm_backbone import load

        return load(self.backbone_name)

    def _adaptation(self, given: dict[str, Any]) -> Adaptation | None:
        if self.settings.adapt is None:
            return None
        kind = self.registry.find("adaptation", self.settings.adapt)
        names = [name for name in given if name.startswith(ADAPT_PREFIX)]
        options = {name.removeprefix(ADAPT_PREFIX): given.pop(name) for name in names}
        return kind(kind.Options.parse(options, ADAPT_PREFIX))


def method_class(method: MethodLike, registry: Registry) -> type[Method]:
    if isinstance(method, str):
        method = registry.find("method", method)
    kind = method if isinstance(method, type) else type(method)
    if not issubclass(kind, Method) or not hasattr(kind, "name") or inspect.isabstract(kind):
        raise UserError(f"{kind.__name__} must subclass Method and define name, learn and predict.")
    if taken := [n for n in kind.Options.names() if n in RESERVED or n.startswith(ADAPT_PREFIX)]:
        raise UserError(f"'{kind.name}' has an option {flag(taken[0])}, which the core owns. Rename it.")
    return kind


def report_failures(registry: Registry) -> None:
    for plugin, failure in registry.failures.items():
        say(f"The plugin '{plugin}' failed to load and is left out. Mend or uninstall it. {failure}")
