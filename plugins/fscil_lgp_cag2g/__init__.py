"""LGP-CAG2G (arXiv 2403.04140) and its paper's baselines. Equation numbers are the paper's."""

from fscil_bench import Method, hookimpl

from .method import LgpCag2g
from .v2v import VectorToVector
from .vit_finetune import VitFinetune


@hookimpl
def register_methods() -> list[type[Method]]:
    return [LgpCag2g, VectorToVector, VitFinetune]
