"""The flags that choose a backbone. This imports no torch, so that --help is quick."""

from typing import Literal

from pydantic import Field

from ..support.input_file import InputFile
from ..support.options import Options

Precision = Literal["float32", "bfloat16"]


class BackboneSettings(Options):
    backbone: str | None = Field(None, description="Any timm model. The default is the method's.")
    weights: InputFile | None = Field(None, description="A checkpoint to load into the backbone.")
    input_size: int | None = Field(
        None, ge=8, le=2048, description="In pixels. The default is the backbone's."
    )
    pool: Literal["token", "avg"] | None = Field(None, description="The feature: class token or patch mean.")
    precision: Precision = Field("float32", description="Of encoding, and of training a backbone on a CPU.")
