"""Recipes received over HTTP, which may reference only the directories that the operator has configured."""

import json
from collections.abc import Callable, Sequence
from functools import partial

from timbre.bundles import Bundle
from timbre.corpus import PathAllowlist
from timbre.errors import InvalidRecipe
from timbre.settings import Settings
from timbre.training.recipes.loading import BUILT_IN_RECIPES, load_adaptation_recipe, load_recipe, parse_recipe
from timbre.training.recipes.schema import Recipe


def parse_uploaded_recipe(name_or_toml: str, overrides: Sequence[str], settings: Settings) -> Recipe:
    return _resolve_resources(partial(_parse_name_or_toml, name_or_toml), overrides, settings)


def build_uploaded_adaptation_recipe(base_bundle: Bundle, overrides: Sequence[str], settings: Settings) -> Recipe:
    return _resolve_resources(partial(load_adaptation_recipe, base_bundle), overrides, settings)


def _resolve_resources(
    build_recipe: Callable[[Sequence[str]], Recipe], overrides: Sequence[str], settings: Settings
) -> Recipe:
    """Resolve each resource inside its configured directory. Noise and impulse responses default to that directory."""
    built_in_resources = {
        resource for name in BUILT_IN_RECIPES for resource in load_recipe(name).get_external_resources().items()
    }
    augment_roots = {
        "augment.noise": ("TIMBRE_NOISE_DIR", settings.noise_dir),
        "augment.rooms": ("TIMBRE_ROOMS_DIR", settings.rooms_dir),
    }
    paths = {key: root for key, (_, root) in augment_roots.items() if root}
    for key, value in build_recipe(overrides).get_external_resources().items():
        if (key, value) in built_in_resources:
            continue
        variable_name, root = augment_roots.get(key, ("TIMBRE_CORPUS_DIR", settings.corpus_dir))
        if root is None or "\0" in value or not PathAllowlist(root).allows_path(root / value):
            raise InvalidRecipe(f"{key}: a recipe sent over HTTP may reference only paths inside {variable_name}.")
        paths[key] = root / value
    path_overrides = [f"{key}={json.dumps(str(path), ensure_ascii=False)}" for key, path in paths.items()]
    return build_recipe([*overrides, *path_overrides])


def _parse_name_or_toml(name_or_toml: str, overrides: Sequence[str]) -> Recipe:
    name = name_or_toml.strip().casefold() or "default"
    if name in BUILT_IN_RECIPES:
        return load_recipe(name, overrides)
    if "=" not in name:
        raise InvalidRecipe(
            f"{name[:80]!r} is neither a built-in recipe ({', '.join(BUILT_IN_RECIPES)}) nor TOML text."
        )
    return parse_recipe(name_or_toml, overrides)
