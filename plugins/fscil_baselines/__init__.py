"""Baselines, one short file a method."""

from fscil_bench import Adaptation, Method, hookimpl

from .adapter import Adapter
from .ncm import NearestClassMean


@hookimpl
def register_methods() -> list[type[Method]]:
    return [NearestClassMean]


@hookimpl
def register_adaptations() -> list[type[Adaptation]]:
    return [Adapter]
