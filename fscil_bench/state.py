"""A method's state as flat tensors and JSON, and back. Nothing is pickled."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from .errors import UserError
from .features.backbone import Backbone


class SavedModule(dict[str, Tensor]):
    """A module's weights, until `Method.module` builds it again."""


def flatten(state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A JSON outline of the state, and the tensors that it names."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, place: str) -> dict[str, Any]:
        if isinstance(value, Tensor):
            name = f"state.{len(tensors)}"
            tensors[name] = value.detach()
            return {"tensor": name}
        if isinstance(value, nn.Module | SavedModule):
            weights = value if isinstance(value, SavedModule) else value.state_dict()
            kind = "backbone" if isinstance(value, Backbone) else "module"
            return {kind: {key: outline(tensor, place) for key, tensor in weights.items()}}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: outline(item, f"{place}[{key!r}]") for key, item in value.items()}}
        if isinstance(value, list):
            return {"list": [outline(item, f"{place}[{index}]") for index, item in enumerate(value)]}
        if value is None or isinstance(value, str | int | float):
            return {"value": json.loads(json.dumps(value))}
        raise UserError(
            f"{place} is a {type(value).__name__}, which cannot be saved. State holds tensors, "
            "modules, numbers, strings, lists, and dicts with string keys."
        )

    return outline(dict(state), "state"), tensors


def restore(outline: Mapping[str, Any], tensors: Mapping[str, Tensor], backbone: Backbone) -> Any:
    [(kind, content)] = outline.items()
    if kind == "value":
        return content
    if kind == "tensor":
        return tensors[content].to(backbone.mean.device)
    if kind == "list":
        return [restore(item, tensors, backbone) for item in content]
    items = {key: restore(item, tensors, backbone) for key, item in content.items()}
    if kind == "backbone":
        trained = copy.deepcopy(backbone)
        trained.load_state_dict(items)
        return trained
    return SavedModule(items) if kind == "module" else items
