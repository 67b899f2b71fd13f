"""Kaldi's option files: mfcc.conf, vad.conf and delta_opts."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from timbre.corpus.tables import read_text
from timbre.errors import InvalidBundle

_IGNORED_OPTIONS = {"allow_downsample", "allow_upsample", "debug_mel", "verbose", "vtln_high", "vtln_low"}
_FIXED_OPTIONS = {"htk_compat": "false", "raw_energy": "true", "round_to_power_of_two": "true"}


def read_options[T](path: Path, options_type: type[T]) -> T:
    """Build the dataclass `options_type` from --name=value words. An option that it does not implement is an error."""
    dataclass_type: Any = options_type
    field_names, values = {field.name for field in fields(dataclass_type)}, {}
    for word in (word for line in read_text(path).splitlines() for word in line.partition("#")[0].split()):
        option, separator, value = word.partition("=")
        name, value = option.removeprefix("--").replace("-", "_").lower(), value.lower() if separator else "true"
        if value.lstrip("+-") in ("nan", "inf", "infinity"):
            raise InvalidBundle(f"The Kaldi file {path} has the option {word[:80]!r}, which is not finite.")
        if option.startswith("--") and name in field_names:
            values[name] = value
        elif name not in _IGNORED_OPTIONS and _FIXED_OPTIONS.get(name) != value:
            raise InvalidBundle(f"The Kaldi file {path} has the unsupported option {word[:80]!r}.")
    try:
        return TypeAdapter(options_type).validate_python(values)
    except ValidationError as error:
        details = error.errors()[0]
        option = "".join(f"--{str(name).replace('_', '-')}: " for name in details["loc"])
        reason = details["msg"].removeprefix("Value error, ")
        raise InvalidBundle(f"The Kaldi file {path} cannot be imported: {option}{reason}.") from error
