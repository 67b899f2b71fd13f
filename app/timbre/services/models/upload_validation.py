"""Checks an uploaded bundle before it is stored."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from timbre.errors import InvalidBundle

_MAX_DESCRIPTION_BYTES = 200_000
_MAX_DESCRIPTION_DEPTH = 16
_MAX_METRIC_MAGNITUDE = 1e100
_MAX_REASON_LENGTH = 300
_SCORING_TIMEOUT_SECONDS = 300


def validate_description(description: Mapping[str, Any]) -> None:
    """Every model list includes the description, so an invalid one would break that endpoint."""
    try:
        byte_count = len(json.dumps(description, allow_nan=False, ensure_ascii=False).encode())
    except ValueError as error:
        raise InvalidBundle(f"The bundle's bundle.json is not standard JSON: {error}.") from None
    if byte_count > _MAX_DESCRIPTION_BYTES or _compute_depth(description) > _MAX_DESCRIPTION_DEPTH:
        raise InvalidBundle(
            f"The metadata in the bundle's bundle.json is larger than {_MAX_DESCRIPTION_BYTES:,} bytes, "
            f"or nested deeper than {_MAX_DESCRIPTION_DEPTH} levels."
        )
    if not all(isinstance(description.get(key), dict) for key in ("recipe", "data", "figures")):
        raise InvalidBundle("In the bundle's bundle.json, recipe, data and figures must be JSON objects.")
    metrics = description["figures"].values()
    if not all(isinstance(metric, int | float) and abs(metric) < _MAX_METRIC_MAGNITUDE for metric in metrics):
        raise InvalidBundle("In the bundle's bundle.json, figures must be numbers.")


def validate_scoring(bundle_directory: Path) -> None:
    """Score a test signal in a subprocess, since the bundle's parameters determine the time and memory required."""
    command = [sys.executable, "-P", "-m", "timbre.bundles.validation", str(bundle_directory)]
    try:
        process = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SCORING_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise InvalidBundle(f"The bundle took over {_SCORING_TIMEOUT_SECONDS} s to score a test signal.") from None
    if process.returncode:
        reason = process.stdout.decode(errors="replace").strip()[:_MAX_REASON_LENGTH] or "the process crashed"
        raise InvalidBundle(f"The bundle loads, but cannot enroll and score a test signal: {reason}")


def _compute_depth(value: object) -> int:
    depth, nodes = 0, [value]
    while nodes := [
        child
        for node in nodes
        if isinstance(node, dict | list)
        for child in (node.values() if isinstance(node, dict) else node)
    ]:
        depth += 1
    return depth
