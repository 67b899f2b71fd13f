import pytest

from timbre.errors import InvalidRecipe
from timbre.settings import Settings
from timbre.training.recipes.uploaded_recipes import build_uploaded_adaptation_recipe, parse_uploaded_recipe


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "noise/street").mkdir(parents=True)
    return Settings(noise_dir=tmp_path / "noise", rooms_dir=None, corpus_dir=None)


def test_uploaded_recipe_resolves_noise_inside_configured_directory(settings, bundle):
    assert parse_uploaded_recipe("tiny", [], settings).augment.noise == str(settings.noise_dir)
    recipe = build_uploaded_adaptation_recipe(bundle, ["augment.noise=street"], settings)
    assert recipe.get_external_resources() == {"augment.noise": str(settings.noise_dir / "street")}


@pytest.mark.parametrize(
    ("name", "override", "variable_name"),
    [
        ("tiny", "augment.noise=..", "TIMBRE_NOISE_DIR"),
        ("tiny", "augment.rooms=rooms", "TIMBRE_ROOMS_DIR"),
        ("neural", "network=owner/repository", "TIMBRE_CORPUS_DIR"),
    ],
)
def test_uploaded_recipe_rejects_resource_outside_configured_directory(settings, name, override, variable_name):
    parse_uploaded_recipe(name, [], settings)
    with pytest.raises(InvalidRecipe, match=variable_name):
        parse_uploaded_recipe(name, [override], settings)
