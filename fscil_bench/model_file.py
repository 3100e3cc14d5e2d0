"""A model as one safetensors file whose header holds its JSON. Loading runs no code from it."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from . import state
from .assembly import Assembly, MethodLike
from .datasets.dataset import Split
from .errors import UserError
from .features.backbone import digest_of_tensors
from .features.picture import Picture
from .features.views import Framing
from .files import digest_of, write_atomically
from .model import Model
from .result import Recipe
from .settings import Machine, ModelSettings
from .terminal import say

FORMAT_VERSION = 1
HEADER = "fscil-bench"
BACKBONE = "backbone."


class Header(BaseModel, ser_json_inf_nan="constants"):
    format_version: int = FORMAT_VERSION
    recipe: Recipe
    framing: Framing
    class_names: list[str]
    sessions: int
    replay_labels: list[int]
    state: dict[str, Any]
    checksum: str  # Of the tensors.


def save(model: Model, path: Path) -> None:
    outline, tensors = state.flatten(model.method.state)
    tensors |= {BACKBONE + name: tensor for name, tensor in model.own_weights.items()}
    for index, picture in enumerate(model.replay.pictures):
        content = picture.content()  # A file's bytes are kept as they are, in one dimension.
        pixels = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
        tensors[f"replay.{index}"] = torch.tensor(pixels)
    # safetensors refuses tensors that share memory.
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    header = Header(
        recipe=model.recipe,
        framing=model.encoder.framing,
        class_names=model.class_names,
        sessions=model.sessions,
        replay_labels=model.replay.labels.tolist(),
        state=outline,
        checksum=digest_of_tensors(tensors),
    )
    metadata = {HEADER: header.model_dump_json(), "format_version": str(FORMAT_VERSION)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def read_header(path: Path) -> Header:
    if not path.is_file():
        raise UserError(f"There is no model file {path}. Make one with 'fscil-bench teach'.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer fscil-bench. Upgrade to open it.")
        return Header.model_validate_json(metadata[HEADER])
    except (SafetensorError, KeyError, ValidationError, ValueError) as error:
        raise UserError(f"{path} is damaged or is not an fscil-bench model. Give another file.") from error


def load(path: Path, machine: Machine, method: MethodLike | None = None) -> Model:
    """`method` stands in for one that no plugin registers."""
    header = read_header(path)
    tensors = safetensors.torch.load(path.read_bytes())
    if digest_of_tensors(tensors) != header.checksum:
        raise UserError(f"{path} is damaged: its checksum fails. Restore it from a copy.")
    flags = header.recipe.flags() | machine.model_dump(include=set(Machine.model_fields))
    model = Assembly(method or header.recipe.method, ModelSettings, flags).model(header.framing)
    if model.recipe.backbone_weights != header.recipe.backbone_weights:
        raise UserError(
            f"The weights of '{header.recipe.backbone}' here differ from those that {path} was taught "
            "with. Restore those weights, or teach a new model."
        )
    if model.recipe.method_version != header.recipe.method_version:
        say(f"{path} was taught by another version of '{header.recipe.method}' than the one here.")
    if model.adaptation is not None:
        model.adaptation.attach(model.encoder.backbone)
    own = {
        name.removeprefix(BACKBONE): tensor for name, tensor in tensors.items() if name.startswith(BACKBONE)
    }
    if own:
        model.use_weights(own)
    model.method.state = state.restore(header.state, tensors, model.encoder.backbone)
    kept = (tensors[f"replay.{index}"].numpy() for index in range(len(header.replay_labels)))
    model.replay = Split((Picture(a.tobytes() if a.ndim == 1 else a) for a in kept), header.replay_labels)
    model.class_names, model.sessions = header.class_names, header.sessions
    model.history = digest_of([model.history, header.checksum])
    return model
