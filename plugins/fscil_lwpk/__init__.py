"""LwPK (arXiv 2402.01201), and D-Cosine: the same recipe with no unlabeled images."""

from collections.abc import Callable

from fscil_bench import Backbone, Method, hookimpl

from .d_cosine import DCosine
from .method import Lwpk
from .resnet20 import resnet20


@hookimpl
def register_methods() -> list[type[Method]]:
    return [Lwpk, DCosine]


@hookimpl
def register_backbones() -> dict[str, Callable[[], Backbone]]:
    return {"resnet20": resnet20}
