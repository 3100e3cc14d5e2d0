"""Typed options. They become command-line flags, help text and result fields."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import UserError, unknown

ADAPT_PREFIX = "adapt_"  # Of an adaptation's options.


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Options(BaseModel):
    """Subclass with annotated fields that have defaults. `lambda_` becomes `--lambda`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=lambda name: name.removesuffix("_"),
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            message = fault["msg"].removeprefix("Value error, ")
            if not fault["loc"]:
                raise UserError(message) from None
            name = flag(prefix + str(fault["loc"][0]))
            if fault["type"] == "extra_forbidden":
                raise unknown("option", name, [flag(prefix + known) for known in cls.names()]) from None
            if fault["type"] == "missing":
                raise UserError(f"Give a value for {name}.") from None
            raise UserError(f"{name} cannot be {fault['input']!r}: {message}.") from None
