from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fscil_bench import CosineHead, Images, Method, Options, Schedule, Session, Uses, class_means, train


class JointOptions(Options):
    epochs: int = Field(20, ge=1, description="Of each session.")
    lr: float = Field(0.3, gt=0)


class Joint(Method):
    """An upper reference: a class-balanced head, trained anew on all training images so far."""

    name = "joint"
    Options = JointOptions
    uses = Uses(all_data=True)
    quick_options: ClassVar[dict[str, Any]] = {"epochs": 2}

    def learn(self, session: Session) -> None:
        self.append("features", session.images.features())
        self.append("labels", session.labels)
        features, labels = self.state["features"], self.state["labels"]
        head, balance = CosineHead(class_means(features, labels)), 1 / labels.bincount()

        def loss(batch: Tensor, rows: Tensor) -> Tensor:
            return cross_entropy(head(batch), labels[rows], balance)

        train(session, "joint", head, features, loss, Schedule(self.options.epochs, self.options.lr))
        self.state["weights"] = normalize(head.weight.detach())

    def predict(self, images: Images) -> Tensor:
        return normalize(images.features()) @ self.state["weights"].T
