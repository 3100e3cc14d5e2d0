"""The flags that the core owns. All others belong to the method or the adaptation."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from .options import Options

MAX_SEED = 2**32 - 1
Place = Annotated[Path, AfterValidator(Path.expanduser)]


class Machine(Options):
    """Where things are and run. None of this is a setting of the result."""

    device: str = Field("auto", description="cpu, cuda or cuda:N. auto takes CUDA when present.")
    cache_dir: Place | None = Field(None, description="Features, adapters and checkpoints.")
    plugin: Place | None = Field(None, description="A Python file with methods or data sets of your own.")


class ModelSettings(Machine):
    backbone: str | None = Field(None, description="Any timm model. The default is the method's.")
    adapt: str | None = Field(None, description="Train the backbone on the base session first.")
    seed: int = Field(0, ge=0, le=MAX_SEED, description="Seeds the method and the replayed images.")


class ProtocolSettings(Options):
    base_classes: int | None = Field(None, ge=1, description="Classes in the base session.")
    way: int | None = Field(None, ge=1, description="New classes in each later session.")
    shot: int = Field(5, ge=1, description="Images of each new class.")
    shot_seed: int = Field(1, ge=0, le=MAX_SEED, description="1 gives the field's standard shots.")
    validation: bool = Field(False, description="Use only base-class training images, for tuning.")
    data_dir: Place | None = Field(None, description="Where data sets are, or are downloaded to.")


class RunSettings(ProtocolSettings, ModelSettings):
    results_dir: Place | None = Field(None, description="Where the result file goes.")
    save: Place | None = Field(None, description="Keep the final model in this new file.")
