"""Parsers for the fields of manifests and Kaldi files. Each raises ValueError with a message for the user."""

import math
import re
import unicodedata

_GENDERS = {
    **dict.fromkeys(("f", "female", "woman", "w", "female_feminine"), "f"),
    **dict.fromkeys(("m", "male", "man", "male_masculine"), "m"),
}


def normalize_label(text: str) -> str:
    """Remove invisible differences between speaker or session ids: Unicode composition and kinds of whitespace."""
    return " ".join(unicodedata.normalize("NFC", text.replace("\u200b", "")).split())


def parse_gender(text: str) -> str:
    """Return "f", "m", or "" for any other value."""
    return _GENDERS.get(text.casefold(), "")


def parse_channel(text: str) -> int | None:
    if not text:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,4})([.,]0+)?", text)):
        raise ValueError(f"channel must be a non-negative integer, not {text[:40]!r}.")
    return int(match[1])


def parse_time(column_name: str, text: str) -> float | None:
    """Parse a non-negative number with a decimal point or comma. Return None for an empty `text`."""
    if not text:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the comma in {column_name} {text!r} may be a decimal or a thousands separator. Use a decimal point."
        )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{column_name} must be a non-negative number, such as 62.5, not {text[:40]!r}.")
    return value


def validate_segment(start: float | None, end: float | None) -> None:
    if end is not None and end <= (start or 0):
        raise ValueError(f"end ({end:.10g}) must be greater than start ({start or 0:.10g}).")
