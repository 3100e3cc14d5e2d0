import torch
from torch import Tensor
from torch.nn.functional import normalize

from fscil_bench import Images, Method, Session


class NearestClassMean(Method):
    """Cosine similarity to each class's mean feature."""

    name = "ncm"

    def learn(self, session: Session) -> None:
        features = session.images.features()
        means = torch.stack([features[session.labels == c].mean(0) for c in session.classes])
        self.state["means"] = torch.cat([self.state.get("means", means[:0]), normalize(means)])

    def predict(self, images: Images) -> Tensor:
        return normalize(images.features()) @ self.state["means"].T
