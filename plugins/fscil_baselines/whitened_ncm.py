import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fscil_bench import Images, Method, Options, Session, Uses, class_means, whitening

from .calibration import shifted_unit_means


class WhitenedOptions(Options):
    views: int = Field(1, ge=0, description="Stored augmented views of each training image.")
    shift: float = Field(0.1, ge=0, le=1, description="How far a new mean moves toward the base means.")
    correction: float = Field(
        0.5, ge=0, le=2, description="Share of a few-shot mean's lost cosine to restore."
    )


class WhitenedNcm(Method):
    """Cosine to class means in a space whitened by the base classes, corrected for few shots.

    Noise lengthens the mean of n images by sqrt(1 + r / n), where r is the ratio of variance within
    classes to that between them. That lowers all its cosines, so new classes lose to base ones.
    """

    name = "whitened-ncm"
    Options = WhitenedOptions
    options: WhitenedOptions
    recommended = True

    def configure(self) -> None:
        self.uses = Uses(views=self.options.views)

    def learn(self, session: Session) -> None:
        views = range(self.options.views + 1)
        features = normalize(torch.cat([session.images.features(view=view) for view in views]))
        labels, counts = session.labels.repeat(len(views)), session.labels.unique(return_counts=True)[1]
        if session.index == 0:
            # A few classes' centre would take most of their means with it, so it is shrunk toward zero.
            self.state["centre"] = features.mean(0) * (1 - 1 / len(counts))
            self.state["whitening"] = whitening(features, labels)
        means = self._whitened(class_means(features, labels))
        if session.index == 0:
            plain = self._whitened(features[: len(session.labels)])
            within = (plain - means[session.labels]).square().sum(1).mean()
            self.state["noise_ratio"] = (within / means.square().sum(1).mean()).item()
            self.state["base_classes"] = len(counts)
        else:
            base_means = self.state["means"][: self.state["base_classes"]]
            means = shifted_unit_means(means, base_means, self.options.shift)
        stretch = (1 + self.state["noise_ratio"] / counts) ** (self.options.correction / 2)
        self.append("means", normalize(means) * stretch[:, None])

    def predict(self, images: Images) -> Tensor:
        return normalize(self._whitened(normalize(images.features()))) @ self.state["means"].T

    def _whitened(self, unit_features: Tensor) -> Tensor:
        return (unit_features - self.state["centre"]) @ self.state["whitening"]
