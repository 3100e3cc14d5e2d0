"""The public API, which is all that plugins import. Names load on first use, so --help is quick."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .augment import Augmented as Augmented
    from .augment import crop_and_flip as crop_and_flip
    from .bridge import AvalancheMethod as AvalancheMethod
    from .bridge import AvalancheOptions as AvalancheOptions
    from .checks import check as check
    from .datasets.dataset import Dataset as Dataset
    from .datasets.dataset import Split as Split
    from .errors import UserError as UserError
    from .errors import unknown as unknown
    from .features.backbone import Backbone as Backbone
    from .features.images import Images as Images
    from .features.picture import Picture as Picture
    from .heads import CosineHead as CosineHead
    from .heads import class_means as class_means
    from .heads import whitening as whitening
    from .hookspecs import hookimpl as hookimpl
    from .method import Adaptation as Adaptation
    from .method import Method as Method
    from .method import Uses as Uses
    from .onednn import linear as linear
    from .options import Options as Options
    from .result import Result as Result
    from .runner import run as run
    from .session import Session as Session
    from .teaching import predict as predict
    from .teaching import teach as teach
    from .training import Schedule as Schedule
    from .training import train as train

_HOMES = {
    "Adaptation": "method",
    "Augmented": "augment",
    "AvalancheMethod": "bridge",
    "AvalancheOptions": "bridge",
    "Backbone": "features.backbone",
    "CosineHead": "heads",
    "Dataset": "datasets.dataset",
    "Images": "features.images",
    "Method": "method",
    "Options": "options",
    "Picture": "features.picture",
    "Result": "result",
    "Schedule": "training",
    "Session": "session",
    "Split": "datasets.dataset",
    "UserError": "errors",
    "Uses": "method",
    "check": "checks",
    "class_means": "heads",
    "crop_and_flip": "augment",
    "hookimpl": "hookspecs",
    "linear": "onednn",
    "predict": "teaching",
    "run": "runner",
    "teach": "teaching",
    "train": "training",
    "unknown": "errors",
    "whitening": "heads",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
