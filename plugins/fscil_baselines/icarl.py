"""iCaRL (Rebuffi et al., 2017), with one linear layer on stored features as its network."""

import copy
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import nn

from fscil_bench import AvalancheMethod, AvalancheOptions, Uses

MEMORY = ("x_memory", "y_memory", "order", "observed_classes")


class IcarlOptions(AvalancheOptions):
    exemplars: int = Field(20, ge=1, description="Features kept of each class, chosen by herding.")
    epochs: int = Field(10, ge=1, description="Of each session.")
    lr: float = Field(1e-4, gt=0, description="Adam's rate.")


class Icarl(AvalancheMethod):
    """Avalanche's iCaRL: distillation, herded exemplars, and the nearest mean of exemplars."""

    name = "icarl"
    Options = IcarlOptions
    quick_options: ClassVar[dict[str, Any]] = {"epochs": 2, "exemplars": 1}

    def configure(self) -> None:
        self.uses = Uses(kept_features=self.options.exemplars)

    def build(self, width: int, classes: int) -> Any:
        from avalanche.training import ICaRL

        extractor, classifier = nn.Linear(width, width, bias=False), nn.Linear(width, classes)
        nn.init.eye_(extractor.weight)
        return ICaRL(
            feature_extractor=extractor,
            classifier=classifier,
            optimizer=torch.optim.Adam([*extractor.parameters(), *classifier.parameters()], self.options.lr),
            memory_size=self.options.exemplars,
            fixed_memory=False,
            buffer_transform=None,
            train_mb_size=128,
            eval_mb_size=128,
            train_epochs=self.options.epochs,
            device=self.device,
            evaluator=None,
        )

    def snapshot(self, strategy: Any) -> dict[str, Any]:
        memory = {name: getattr(strategy.plugins[0], name) for name in MEMORY}
        return {"model": super().snapshot(strategy), "memory": memory}

    def resume(self, strategy: Any, snapshot: dict[str, Any]) -> None:
        memory, distillation = strategy.plugins[:2]
        means = snapshot["model"]["eval_classifier.class_means"]
        strategy.model.eval_classifier.replace_class_means_dict(dict(enumerate(means)))
        super().resume(strategy, snapshot["model"])
        vars(memory).update(snapshot["memory"], order=[order.cpu() for order in snapshot["memory"]["order"]])
        distillation.old_model = copy.deepcopy(strategy.model)
        distillation.old_classes = list(memory.observed_classes)
