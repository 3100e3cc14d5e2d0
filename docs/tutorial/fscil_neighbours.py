import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fscil_bench import Images, Method, Options, Session, Uses, hookimpl


class NeighbourOptions(Options):
    keep: int = Field(5, ge=1, description="Features kept of each class.")


class NearestNeighbours(Method):
    """Each class scores the cosine of its nearest kept feature."""

    name = "nearest-neighbours"
    Options = NeighbourOptions

    def configure(self) -> None:
        self.uses = Uses(kept_features=self.options.keep)

    def learn(self, session: Session) -> None:
        features = normalize(session.images.features())
        for label in session.classes:
            self.state.setdefault("kept", []).append(features[session.labels == label][: self.options.keep])

    def predict(self, images: Images) -> Tensor:
        features = normalize(images.features())
        return torch.stack([(features @ kept.T).amax(1) for kept in self.state["kept"]], dim=1)


@hookimpl
def register_methods() -> list[type[Method]]:
    return [NearestNeighbours]
