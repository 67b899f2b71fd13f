"""Reading a recipe from TOML or from a bundle, with KEY=VALUE overrides."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from timbre.bundles import Bundle
from timbre.corpus.tables import read_text
from timbre.errors import InvalidCorpus, InvalidRecipe
from timbre.training.methods.registry import DEFAULT_METHOD, TRAINERS
from timbre.training.recipes.schema import ADAPTATION_CONTEXT, Recipe, Section

BUILT_IN_RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_ADAPTATION_KEYS = ("adapt", "augment", "calibration", "card", "cohort", "seed")


def load_recipe(name_or_path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """Load a built-in recipe or a TOML file. Each override is KEY=VALUE."""
    source = str(name_or_path)
    if built_in_path := BUILT_IN_RECIPES.get(source.casefold()):
        # An override of `method` can leave keys unused that the user did not write.
        return _build_recipe(tomllib.loads(built_in_path.read_text("utf-8")), overrides, source, skip_unused_keys=True)
    if not Path(source).is_file():
        raise InvalidRecipe(f"{source!r} is neither a file nor a built-in recipe ({', '.join(BUILT_IN_RECIPES)}).")
    try:
        return parse_recipe(read_text(Path(source)), overrides, source)
    except InvalidCorpus as error:
        raise InvalidRecipe(str(error)) from error


def parse_recipe(text: str, overrides: Sequence[str] = (), source: str = "the recipe") -> Recipe:
    """Parse TOML `text`. `source` names it in error messages."""
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Write Windows paths in single quotes." if "\\" in text else ""
        raise InvalidRecipe(f"{source} is not valid TOML: {error}.{hint}") from error
    if not table:
        raise InvalidRecipe(f"{source} is empty. Specify a built-in recipe, or write at least one key.")
    return _build_recipe(table, overrides, source, text=text)


def load_adaptation_recipe(base_bundle: Bundle, overrides: Sequence[str] = ()) -> Recipe:
    """Return the recipe stored in `base_bundle`, with `overrides` and without the paths that old bundles store."""
    for override in overrides:
        if override.partition("=")[0].partition(".")[0].strip().casefold() not in _ADAPTATION_KEYS:
            raise InvalidRecipe(
                f"The setting {override!r} requires training a new model. "
                f"Adaptation accepts only the keys of {', '.join(_ADAPTATION_KEYS)}."
            )
    return _build_recipe(
        base_bundle.description["recipe"],
        ["augment.noise=''", "augment.rooms=''", *overrides],
        f"the recipe of the model {base_bundle.id}",
        skip_unused_keys=True,
        context=ADAPTATION_CONTEXT,
    )


def _build_recipe(
    table: dict[str, Any],
    overrides: Sequence[str],
    source: str,
    *,
    text: str = "",
    skip_unused_keys: bool = False,
    context: str | None = None,
) -> Recipe:
    """`skip_unused_keys` applies to `table`; an override that the method does not use is always an error."""
    method = str(_apply_overrides(table, overrides).get("method", DEFAULT_METHOD)).casefold()
    if method not in TRAINERS:
        location = _locate_key(["method"], text, overrides, source)
        raise InvalidRecipe(f"{location}: method: expected one of {', '.join(TRAINERS)}.")
    recipe_type: type[Recipe] = TRAINERS[method].recipe_type
    if skip_unused_keys:
        table = _remove_unused_keys(table, recipe_type)
    try:
        return recipe_type.model_validate(_apply_overrides(table, overrides), context=context)
    except ValidationError as error:
        details = error.errors()[0]
        key_path, reason = [str(name) for name in details["loc"]], details["msg"]
        if details["type"] == "extra_forbidden":
            is_known = any(_has_key(trainer.recipe_type, key_path) for trainer in TRAINERS.values())
            reason = f"the {method} method does not use this key" if is_known else "there is no such key"
        location = _locate_key(key_path, text, overrides, source)
        raise InvalidRecipe(": ".join(filter(None, [location, ".".join(key_path), f"{reason}."]))) from error


def _get_section_type(parent_type: type[Section], key: str) -> type[Section] | None:
    annotation = parent_type.model_fields[key].annotation
    return annotation if isinstance(annotation, type) and issubclass(annotation, Section) else None


def _has_key(section_type: type[Section] | None, key_path: Sequence[str]) -> bool:
    if section_type is None or key_path[0] not in section_type.model_fields:
        return False
    return len(key_path) == 1 or _has_key(_get_section_type(section_type, key_path[0]), key_path[1:])


def _remove_unused_keys(value: Any, section_type: type[Section] | None) -> Any:
    if section_type is None or not isinstance(value, dict):
        return value
    return {
        key: _remove_unused_keys(item, _get_section_type(section_type, key))
        for key, item in value.items()
        if key in section_type.model_fields
    }


def _apply_overrides(table: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return a casefolded copy of `table`. `features.KEY` sets every element, and `features.1.KEY` the second."""
    table = _casefold_keys(table)
    for override in overrides:
        key, separator, text = (part.strip() for part in override.partition("="))
        if not separator:
            raise InvalidRecipe(f"The setting {override!r} is not of the form KEY=VALUE.")
        try:
            # Scalars remain strings: pydantic converts numbers and booleans, and a directory name may look like one.
            value = tomllib.loads(f"value = {text}")["value"] if text.startswith(("[", "{", "'", '"')) else text
        except tomllib.TOMLDecodeError as error:
            raise InvalidRecipe(f"The setting {override!r} has an unterminated list or string.") from error
        try:
            _set_nested_value(table, key.casefold().split("."), value)
        except (TypeError, AttributeError, IndexError) as error:
            raise InvalidRecipe(f"The setting {override!r}: there is no such key.") from error
    return table


def _casefold_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_casefold_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    table = {key.casefold(): _casefold_keys(item) for key, item in value.items()}
    if len(table) < len(value):
        raise InvalidRecipe(f"Two of the recipe's keys differ only in letter case: {', '.join(value)}.")
    return table


def _set_nested_value(container: Any, key_path: list[str], value: Any) -> None:
    key, *remaining_path = key_path
    if isinstance(container, list):
        if key.isdigit() and remaining_path:
            _set_nested_value(container[int(key)], remaining_path, value)
        else:
            for item in container:
                _set_nested_value(item, key_path, value)
    elif remaining_path:
        _set_nested_value(container.setdefault(key, {}), remaining_path, value)
    else:
        container[key] = value


def _locate_key(key_path: Sequence[str], text: str, overrides: Sequence[str], source: str) -> str:
    """Describe the override, or the line of `text`, that sets `key_path`."""
    names = [name for name in key_path if not name.isdigit()]
    if not names:
        return source
    for override in overrides:
        if override.casefold().startswith(".".join(names)):
            return f"The setting {override!r}"
    line_number = 0
    lines = [line.casefold().strip().strip("[") for line in text.splitlines()]
    for name in names:
        matches = (number for number, line in enumerate(lines, 1) if number > line_number and line.startswith(name))
        line_number = next(matches, line_number)
    return f"{source}, line {line_number}" if line_number else source
