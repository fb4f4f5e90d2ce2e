"""The base of all settings: immutable, typed, and checked when they are made."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from daformer_pl.core.errors import UserError

Config = dict[str, Any]  # plain data from YAML or JSON, before it is checked
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Share = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: object, key: str = "") -> Self:
        """Build from plain data; errors name the entry below the config key `key`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(_describe(problem, key) for problem in error.errors())) from None


def _describe(problem: ErrorDetails, key: str) -> str:
    where = ".".join(str(part) for part in (key, *problem["loc"]) if part != "")
    if problem["type"] == "extra_forbidden":
        return f"{where}: there is no such setting. `--help` shows them all."
    if problem["type"] == "missing":
        return f"{where}: this setting is needed."
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] == "string_type" and isinstance(problem["input"], bool | None):
        return f"{where}: read as {problem['input']}. Put quotes round names such as no, on, true or null."
    return f"{where}: {problem['msg']}, but got {problem['input']!r}."
