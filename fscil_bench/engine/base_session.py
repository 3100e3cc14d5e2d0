"""Learns a base session once, for all shot draws and all options that act only later.

Nothing is declared. The harness sees which options the session reads, and stores the outcome only if
all of it is in `state` and comes back exactly.
"""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..api import state
from ..api.method import Method
from ..api.session import Session
from ..features.backbone import Backbone
from ..support.errors import UserError
from ..support.essence import essence, reached
from ..support.files import digest_of
from ..support.options import options_read
from ..support.terminal import say
from ..support.watching import outside_inputs
from . import stored_work
from .history import History

# A state is worth its space if it is under a megabyte, and 20 more for each second that it took.
FREE_BYTES, BYTES_PER_SECOND = 1e6, 2e7


def learn_once(method: Method, session: Session, backbone: Backbone, history: History, cache: Path) -> float:
    """`history` holds all but the method's options. Returns the seconds that reused work had cost."""
    folder = (
        cache
        / "base-sessions"
        / history.then(_attributes(method), essence(method.state), bool(method.short_schedule)).digest
    )
    options = method.options.model_dump(mode="json")
    for path in sorted(folder.glob("*.safetensors")):
        facts = stored_work.read_facts(path)
        if (
            facts
            and digest_of(facts["options"])
            == digest_of({name: options.get(name) for name in facts["options"]})
            and (stored := stored_work.read(path))
        ):
            try:
                method.state = state.restore(
                    facts["state"], stored.tensors, backbone, type(method).__module__
                )
            except UserError:  # It names code that the method imports only as it learns.
                break
            say("Using the stored base session.")
            if bool(method.short_schedule) != facts["short_schedule"]:
                method.short_schedule = facts["short_schedule"]
            session.reports, session.kept, session.trained_images = facts["session"]
            return facts["seconds"]
    before, started = (_attributes(method), essence(type(method))), session._clock()
    with options_read(method.options) as read, outside_inputs(type(method)) as looked_outside:
        method.learn(session)
    seconds = session._clock() - started + session._resumed_seconds
    if (
        not looked_outside()
        and before == (_attributes(method), essence(type(method)))
        and (flat := _exactly(method, backbone, seconds))
    ):
        facts = {
            "options": {name: options.get(name) for name in read()},
            "state": flat[0],
            "short_schedule": bool(method.short_schedule),
            "session": [session.reports, session.kept, session.trained_images],
            "seconds": seconds,
        }
        stored_work.write(folder / f"{digest_of(facts['options'])}.safetensors", flat[1], facts)
    return 0


def _attributes(method: Method) -> str:
    """All that the method holds outside its options and its state."""
    harness = ("options", "state", "_source", "short_schedule", "_source", "_rebuilt")
    return essence({name: value for name, value in vars(method).items() if name not in harness})


def _exactly(
    method: Method, backbone: Backbone, seconds: float
) -> tuple[state.Outline, dict[str, Any]] | None:
    """The flat state, if it is worth storing and gives the very same state again."""
    try:
        outline, tensors = state.flatten(method.state, backbone)
    except UserError:
        return None
    held = [tensor for tensor in tensors.values() if tensor.numel()]
    if (
        sum(tensor.nbytes for tensor in held) > FREE_BYTES + BYTES_PER_SECOND * seconds
        or len({tensor.untyped_storage().data_ptr() for tensor in held}) < len(held)
        or any(tensor.device != backbone.mean.device for tensor in held)
        or any(map(_steers_gradients, reached(method.state)))
    ):
        return None
    again = state.restore(outline, tensors, backbone, type(method).__module__)
    return (outline, tensors) if essence(again) == essence(method.state) else None


def _steers_gradients(value: object) -> bool:
    """In a way that no file holds."""
    hooks = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks", "grad_fn")
    return isinstance(value, Tensor | nn.Module) and any(getattr(value, name, None) for name in hooks)
