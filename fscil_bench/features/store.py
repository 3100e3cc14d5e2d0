"""The feature store: an image meets a frozen encoder once."""

import random
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor

from ..data.picture import DECODER_VERSION, Picture
from ..data.views import Framing
from ..support.errors import UserError, listed, unknown
from ..support.memory import keep_small_blocks
from ..support.terminal import progress, say, track
from . import identity
from .backbone import Backbone
from .encoding import Features, Pass, batch_size, decoding_threads, undisturbed
from .folders import Store
from .kernels import has_bfloat16
from .settings import Precision
from .shelf import Shelf

Tokens = Literal["cls", "mean", "all"]
PIECE_IMAGES = 128
PIECE_IMAGES_ALL_TOKENS = 64
CHECKED_IMAGES = 4  # At least; and one of each piece.


class Encoder:
    """A backbone, frozen as it is now, whose features go through the store."""

    def __init__(
        self, backbone: Backbone, framing: Framing, store: Store, precision: Precision = "float32"
    ) -> None:
        if precision == "bfloat16" and not has_bfloat16(backbone.mean.device):
            raise UserError("This processor has no bfloat16 instructions. Use --precision float32.")
        self.backbone, self.framing, self.store, self.precision = backbone.eval(), framing, store, precision
        self.weights, self._changes = identity.weights_digest(backbone), identity.changes(backbone)
        self._probes: dict[int, Features] = {}
        self._shelves: dict[tuple[bool, int], Shelf] = {}
        self._frozen: Encoder | None = None  # Whose features are the backbone's queries.

    def with_backbone(self, backbone: Backbone) -> "Encoder":
        """The like encoder for a backbone that a method or an adaptation has changed."""
        changed = Encoder(backbone, self.framing, self.store, self.precision)
        changed._frozen = self if backbone.takes_query else None
        return changed

    def features(self, pictures: Sequence[Picture], tokens: Tokens = "cls", view: int = 0) -> Tensor:
        if not pictures:
            return self._blank(tokens)[:0]
        self.fill(pictures, tokens, view)
        features = self._shelf(tokens, view).read([picture.digest for picture in pictures], tokens)
        return features.to(self.backbone.mean.device)

    def of_pixels(self, pixels: Tensor) -> Tensor:
        """For images that are no data set's, so nothing is stored."""
        encode = self._pass("cls")
        with undisturbed(self.backbone.mean.device):
            return torch.cat([encode(255 * some)["cls"] for some in pixels.split(batch_size(self.backbone))])

    def missing(self, pictures: Sequence[Picture], tokens: Tokens = "cls", view: int = 0) -> list[Picture]:
        return self._missing(pictures, tokens, view, self.store.audits)

    def audit(self, pictures: Sequence[Picture], tokens: Tokens = "cls", view: int = 0) -> None:
        """Encode a sample of those that are stored afresh, and raise UserError if the store disagrees."""
        self._missing(pictures, tokens, view, audits=True)

    def prepare(self, views: Sequence[Sequence[Picture]], tokens: Tokens = "cls") -> None:
        """Fill view v for `views[v]`, having first found whatever would stop that halfway."""
        missing = [self.missing(pictures, tokens, view) for view, pictures in enumerate(views)]
        if any(missing):
            image_bytes = self._blank(tokens).nbytes * (1 if tokens == "all" else 2)
            self.store.require_space(sum(map(len, missing)) * image_bytes)
            check_pictures(missing[0])
        for view, pictures in enumerate(views):
            self.fill(pictures, tokens, view)

    def fill(self, pictures: Sequence[Picture], tokens: Tokens = "cls", view: int = 0) -> None:
        probed_earlier = view in self._probes
        missing = self.missing(pictures, tokens, view)
        if missing and probed_earlier:  # A plugin may have patched a library since.
            del self._probes[view]
            self._shelves = {place: shelf for place, shelf in self._shelves.items() if place[1] != view}
            missing = self.missing(pictures, tokens, view)
        if missing:
            with self.store.timing():
                self._encode(missing, tokens, view)

    def _encode(self, missing: list[Picture], tokens: Tokens, view: int) -> None:
        keep_small_blocks()
        shelf, queries = self._shelf(tokens, view), self._queries(missing, view)
        piece_size = PIECE_IMAGES_ALL_TOKENS if tokens == "all" else PIECE_IMAGES
        piece: list[tuple[Sequence[Picture], Features]] = []

        def put_piece() -> None:
            parts, piece[:] = piece[:], []
            if parts:
                digests = [picture.digest for batch, _ in parts for picture in batch]
                shelf.add(digests, {kind: torch.cat([p[kind] for _, p in parts]) for kind in shelf.kinds})
                self.store.encoded_images += len(digests)

        with progress("Encoding" + (f" view {view}" if view else ""), len(missing)) as bar:

            def batches() -> Iterator[list[Picture]]:
                # In a random order, so that processes that fill one shelf share the work.
                blocks = _split(missing, piece_size)
                random.SystemRandom().shuffle(blocks)
                for block in blocks:
                    still_missing = self.missing(block, tokens, view)
                    bar.advance(len(block) - len(still_missing))
                    yield from _split(still_missing, batch_size(self.backbone))

            try:
                with self._pass(tokens).over(batches(), self.framing, view, queries) as encoded:
                    for batch, features in encoded:
                        if sum(len(batch) for batch, _ in piece) >= piece_size:
                            put_piece()  # While a GPU works on this batch.
                        piece.append((batch, {kind: rows.cpu() for kind, rows in features.items()}))
                        bar.advance(len(batch))
            finally:  # Ctrl-C keeps what is encoded.
                put_piece()

    def _missing(self, pictures: Sequence[Picture], tokens: Tokens, view: int, audits: bool) -> list[Picture]:
        if not pictures:
            return []
        unique, shelf = {picture.digest: picture for picture in pictures}, self._shelf(tokens, view)
        if not audits and unique.keys() <= shelf.cleared:
            return []
        absent = shelf.missing(unique)
        while unchecked := shelf.unchecked(unique, audits):
            with self.store.timing():
                verdicts = self._check(unchecked, unique, tokens, view)
            shelf.record(verdicts)
            if wrong := [piece for piece, agrees in verdicts.items() if not agrees]:
                fault = (
                    f"{len(wrong)} of {len(verdicts)} stored pieces in {wrong[0].parent} disagree with fresh "
                    f"encodings by '{self.backbone.name}', and will not be used again."
                )
                if audits:
                    raise UserError(f"{fault} Results made from them are wrong. Run the command again.")
                say(fault)
            absent = shelf.missing(unique)
        shelf.cleared |= unique.keys() - absent
        return [picture for digest, picture in unique.items() if digest in absent]

    def _check(
        self, held: Mapping[Path, list[bytes]], pictures: Mapping[bytes, Picture], tokens: Tokens, view: int
    ) -> dict[Path, bool]:
        """Whether each piece agrees with fresh encodings of a sample. One encoder wrote all of a piece."""
        shelf, each = self._shelf(tokens, view), -(-CHECKED_IMAGES // len(held))
        sample = {
            digest: piece
            for piece, digests in held.items()
            for digest in random.SystemRandom().sample(digests, min(each, len(digests)))
        }
        verdicts = dict.fromkeys(held, True)
        chosen = [pictures[digest] for digest in sample]
        batches, queries = _split(chosen, batch_size(self.backbone)), self._queries(chosen, view)
        with self._pass(tokens).over(batches, self.framing, view, queries) as encoded:
            for batch, features in track(encoded, "Checking stored features", len(batches)):
                for row, picture in enumerate(batch):
                    stored = {kind: shelf.read([picture.digest], kind) for kind in shelf.kinds}
                    fresh = {kind: rows[row : row + 1].cpu() for kind, rows in features.items()}
                    verdicts[sample[picture.digest]] &= identity.agree(stored, fresh, self.precision)
        return verdicts

    def _queries(self, pictures: Sequence[Picture], view: int) -> dict[bytes, Tensor]:
        if self._frozen is None:
            return {}
        features = self._frozen.features(pictures, "cls", view)
        return {picture.digest: row for picture, row in zip(pictures, features, strict=True)}

    def _pass(self, tokens: Tokens) -> Pass:
        return Pass(self.backbone, self.precision, tokens == "all", untouched=self._changes is None)

    def _blank(self, tokens: Tokens) -> Tensor:
        with undisturbed(self.backbone.mean.device):
            pooled, every = self.backbone.blank_outputs()
            return {"cls": pooled, "mean": every.mean(1), "all": every}[tokens]

    def _shelf(self, tokens: Tokens, view: int) -> Shelf:
        if tokens not in get_args(Tokens):
            raise unknown("kind of tokens", tokens, get_args(Tokens))
        if (tokens == "all", view) not in self._shelves:
            if view not in self._probes:
                self._probes[view] = identity.probe(self.backbone, self.framing, view)
            key = {
                "backbone": self.backbone.name,
                "weights": self.weights,
                "decoder": DECODER_VERSION,
                "size": self.backbone.size,
                "framing": self.framing,
                "view": view,
                "tokens": "all" if tokens == "all" else "cls+mean",  # One pass gives both.
                "precision": self.precision,
                **({"structure": self._changes} if self._changes else {}),
                **({"queries": [self._frozen.weights, self._frozen._changes]} if self._frozen else {}),
            }
            self._shelves[tokens == "all", view] = self.store.shelf(key, self._probes[view])
        return self._shelves[tokens == "all", view]


def check_pictures(pictures: Sequence[Picture]) -> None:
    """Name the unreadable images, all at once."""

    def fault(picture: Picture) -> str:
        try:
            picture.check()
        except UserError as error:
            return str(error)
        return ""

    files = [picture for picture in pictures if isinstance(picture.source, Path)]
    with ThreadPoolExecutor(decoding_threads()) as pool:
        faults = [found for found in track(pool.map(fault, files), "Checking", len(files)) if found]
    if faults:
        raise UserError(listed(faults, "\n"))


def _split(pictures: list[Picture], size: int) -> list[list[Picture]]:
    return [pictures[start : start + size] for start in range(0, len(pictures), size)]
