"""Baselines, one short file a method."""

from fscil_bench import Method, hookimpl

from .ncm import NearestClassMean


@hookimpl
def register_methods() -> list[type[Method]]:
    return [NearestClassMean]
