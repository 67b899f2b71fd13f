"""Access to the golden files, and the comparison with their expected values."""

import json
from pathlib import Path

import pytest

GOLDEN_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = GOLDEN_DIRECTORY.parents[1]

# Scores depend on the CPU's vector instructions and on the versions of the BLAS library and the audio decoder.
ABSOLUTE_TOLERANCE = 0.02


def read_expected(name):
    return json.loads((GOLDEN_DIRECTORY / "expected" / f"{name}.json").read_text(encoding="utf-8"))


def assert_contains(actual, expected, path="$"):
    """Compare two JSON values. An object in `actual` may have additional keys, since adding a field is compatible."""
    match expected:
        case dict():
            assert expected.keys() <= actual.keys(), f"{path} lacks {sorted(expected.keys() - actual.keys())}"
            for key, value in expected.items():
                assert_contains(actual[key], value, f"{path}.{key}")
        case list():
            assert len(actual) == len(expected), f"{path} has {len(actual)} items; expected {len(expected)}"
            for index, value in enumerate(expected):
                assert_contains(actual[index], value, f"{path}[{index}]")
        case float():
            assert actual == pytest.approx(expected, abs=ABSOLUTE_TOLERANCE), path
        case _:
            assert actual == expected, path
