"""Trained models as directories and zip archives."""

from timbre.bundles.archive import MAX_UNPACKED_BYTES, pack_bundle, unpack_bundle
from timbre.bundles.detector import load_detector, save_detector
from timbre.bundles.store import (
    Bundle,
    load_bundle,
    load_model,
    round_to_stored_precision,
    save_bundle,
    validate_output_directory,
)

__all__ = [
    "MAX_UNPACKED_BYTES",
    "Bundle",
    "load_bundle",
    "load_detector",
    "load_model",
    "pack_bundle",
    "round_to_stored_precision",
    "save_bundle",
    "save_detector",
    "unpack_bundle",
    "validate_output_directory",
]
