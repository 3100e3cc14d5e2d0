"""Models of your own classes: teach from folders, and predict."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock

from . import model_file
from .assembly import Assembly, MethodLike
from .datasets import folder as folders
from .datasets import own
from .errors import UserError, listed
from .features.picture import Picture
from .features.store import check_pictures
from .files import PathLike, cache_folder, digest_of, require_writable
from .model import Model
from .options import flag
from .registry import Registry
from .settings import Machine, ModelSettings
from .terminal import say


class Prediction(NamedTuple):
    path: str
    label: str
    score: float


def teach(model: PathLike, folder: PathLike, method: MethodLike | None = None, **flags: Any) -> list[str]:
    """Add the folder's classes to the model file as one session, making the file if it is new.

    Returns all the model's class names. Keywords are the flags of `fscil-bench teach`.
    """
    path = Path(model).expanduser().resolve()  # Through a link, not over it.
    machine = Machine.parse({name: flags[name] for name in Machine.names() if name in flags})
    classes = own.classes_to_teach(Path(folder).expanduser())
    with _only_teacher(path, machine):
        if path.exists():
            taught = _reopened(path, classes, method, machine, flags)
        else:
            assembly = Assembly(method or _recommended(machine), ModelSettings, flags)
            if assembly.method.uses.unlabeled:
                raise UserError(
                    f"'{assembly.method.name}' needs images of future classes. Use another --method."
                )
            taught = assembly.model("crop")
        require_writable(path.parent)
        train = own.as_split(classes, first_label=len(taught.class_names))
        taught.prepare([train])
        taught.learn(list(classes), train)
        model_file.save(taught, path)
    taught.drop_checkpoints()
    say(f"Taught {len(classes)} classes from {len(train)} images. {model} now has {len(taught.class_names)}.")
    return taught.class_names


def predict(
    model: PathLike,
    *images: PathLike | Iterable[PathLike],
    top: int = 1,
    method: MethodLike | None = None,
    **flags: Any,
) -> list[Prediction]:
    """The `top` classes of each image, best first. A folder stands for all the images below it."""
    given = [image for item in images for image in ([item] if isinstance(item, str | os.PathLike) else item)]
    places = [Path(image).expanduser() for image in given]
    if missing := [str(place) for place in places if not place.exists()]:
        raise UserError(f"There is no file or folder {listed(missing)}. Check the path.")
    files = [file for place in places for file in (folders.images_in([place]) if place.is_dir() else [place])]
    if not files:
        raise UserError("There are no images to predict. Give image files, or a folder that holds some.")
    if top < 1:
        raise UserError("--top must be at least 1.")
    taught = model_file.load(Path(model).expanduser(), Machine.parse(flags), method)
    pictures = [Picture(file) for file in files]
    if taught.method.uses.trains_backbone:
        check_pictures(pictures)
    else:
        taught.encoder.prepare([pictures], taught.method.uses.tokens)
    best = [scores.topk(min(top, scores.shape[1])) for scores in taught.scores(pictures)]
    scores, labels = (torch.cat(part).tolist() for part in zip(*best, strict=True))
    return [
        Prediction(str(file), taught.class_names[label], score)
        for file, its_labels, its_scores in zip(files, labels, scores, strict=True)
        for label, score in zip(its_labels, its_scores, strict=True)
    ]


def _only_teacher(path: Path, machine: Machine) -> AbstractContextManager[object]:
    """Two at once would each save over the other's classes."""
    locks = cache_folder(machine.cache_dir) / "locks"
    require_writable(locks)
    return FileLock(locks / digest_of(str(path)))


def _recommended(machine: Machine) -> str:
    methods = Registry(machine.plugin).entries["method"]
    names = [name for name, claims in methods.items() if vars(claims[0].value).get("recommended")]
    if len(names) != 1:
        raise UserError("Choose a method with --method. See 'fscil-bench list methods'.")
    return names[0]


def _reopened(
    path: Path, classes: Iterable[str], method: MethodLike | None, machine: Machine, flags: dict[str, Any]
) -> Model:
    header = model_file.read_header(path)
    known = {name.casefold() for name in header.class_names}
    if repeats := [f"'{name}'" for name in classes if name.casefold() in known]:
        raise UserError(f"{path} already has the class {listed(repeats)}. Teach only new classes.")
    # The flags of the first call may be repeated, but not changed.
    stored = header.recipe.flags()
    named = getattr(method, "name", method) or header.recipe.method
    if named != header.recipe.method:
        raise UserError(
            f"{path} was made with --method {header.recipe.method}. Drop --method, or start a new model."
        )
    asked = Assembly(method or named, ModelSettings, stored | flags, quiet=True).recipe(None).flags()
    if changed := [name for name in asked if name in stored and asked[name] != stored[name]]:
        name = changed[0]
        raise UserError(
            f"{path} was made with {flag(name)} {stored[name]}. Drop the flag, or start a new model."
        )
    return model_file.load(path, machine, method)
