from torch import Tensor
from torch.nn.functional import normalize

from fscil_bench import Images, Method, Session, class_means


class NearestClassMean(Method):
    """Cosine similarity to each class's mean feature."""

    name = "ncm"

    def learn(self, session: Session) -> None:
        self.append("means", normalize(class_means(session.images.features(), session.labels)))

    def predict(self, images: Images) -> Tensor:
        return normalize(images.features()) @ self.state["means"].T
