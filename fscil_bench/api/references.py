"""Names for the classes and hooks of saved modules.

A model file can name only what networks are made of, and only code that is installed or loaded already.
"""

import importlib
import sys
from contextlib import suppress
from enum import Enum
from typing import Any

from torch import nn

from ..support.errors import UserError
from ..support.ownership import GROUP, LOOSE_PREFIX, owner

NETWORK_LIBRARIES = (
    "torch.nn.",
    "torch._C._nn",
    "timm.layers.",
    "timm.models.",
    "torch_geometric.nn.",
    "torchvision.models.",
    f"{GROUP}.blocks.",
)
FUNCTION_LIBRARIES = ("torch.nn.functional", "torch._C._nn", "timm.layers.", f"{GROUP}.blocks.")


def name_of(code: Any, place: str) -> str:
    module = getattr(code, "__module__", None) or ""
    name = f"{module}:{getattr(code, '__qualname__', '')}"
    with suppress(UserError):
        if find(name, module) is code:
            return name
    raise UserError(
        f"{place} holds {getattr(code, '__qualname__', type(code).__name__)}, which cannot be saved. Define "
        "modules and hooks at the top level of a file, or make the module with `self.module(key, build)`."
    )


def find(name: str, home: str) -> Any:
    module, _, path = name.partition(":")
    if module.startswith(NETWORK_LIBRARIES) and module not in sys.modules:
        with suppress(ImportError):
            importlib.import_module(module)
    # A loose file's module has a new name after any edit, even of a comment.
    loose = [other for other in [home, *reversed(sys.modules)] if other.startswith(LOOSE_PREFIX)]
    for candidate in loose if module.startswith(LOOSE_PREFIX) else [module]:
        found: Any = sys.modules.get(candidate)
        for part in path.split("."):
            found = getattr(found, part, None)
        if _builds_networks(found):
            return found
    raise UserError(
        f"The model needs {path} of {module}, which is not here. Install or give its plugin, "
        "and have that import it at the top of its file."
    )


def _builds_networks(code: Any) -> bool:
    if isinstance(code, type):
        return issubclass(code, nn.Module | Enum)
    module = getattr(code, "__module__", None)
    if not callable(code) or not module:
        return False
    is_plugin = owner(module) != "library" and module.partition(".")[0] != GROUP
    return is_plugin or module.startswith(FUNCTION_LIBRARIES)
