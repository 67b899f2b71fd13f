import pytest

from timbre.bundles import Bundle
from timbre.errors import InvalidRecipe
from timbre.training.recipes.loading import BUILT_IN_RECIPES, load_adaptation_recipe, load_recipe, parse_recipe

RECIPE_TEXT = "seed = 3\n\n[ubm]\ncomponents = 32\n\n[backend]\nscoring = 'cosine'\n"


@pytest.mark.parametrize("name", BUILT_IN_RECIPES)
def test_built_in_recipe_has_no_unused_key_and_no_path(name):
    recipe = load_recipe(name)
    assert parse_recipe(BUILT_IN_RECIPES[name].read_text()) == recipe
    assert recipe.strip_paths() == recipe
    assert list(recipe.get_external_resources()) == (["network"] if name == "neural" else [])


def test_overrides_replace_only_named_keys():
    recipe = load_recipe("tiny", ["ubm.components=8", "Ivector.Criterion = map-me", "augment.speeds=[1, 1.1]"])
    assert (recipe.ubm.components, recipe.ivector.criterion, recipe.augment.speeds) == (8, "map-me", (1, 1.1))
    assert recipe.ubm.iterations == load_recipe("tiny").ubm.iterations


def test_override_applies_to_all_feature_tables_unless_indexed():
    recipe = load_recipe("default", ["features.cepstra=12", "features.1.cepstra=14"])
    assert [section.cepstra for section in recipe.features[:3]] == [12, 14, 12]


@pytest.mark.parametrize("directory", ["2024", "true", "C:\\noise\\new"])
def test_directory_override_remains_string(directory):
    assert load_recipe("tiny", [f"augment.noise={directory}"]).augment.noise == directory


@pytest.mark.parametrize(
    "content",
    [
        RECIPE_TEXT.encode("utf-8-sig"),
        RECIPE_TEXT.encode("utf-16"),
        RECIPE_TEXT.replace("\n", "\r\n").encode(),
        RECIPE_TEXT.replace("[ubm]", "[UBM]").replace("components", "Components").replace("cosine", "Cosine").encode(),
    ],
)
def test_load_recipe_ignores_encoding_line_endings_and_case(tmp_path, content):
    (tmp_path / "recipe.toml").write_bytes(content)
    assert load_recipe(tmp_path / "recipe.toml") == parse_recipe(RECIPE_TEXT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE_TEXT.replace("components", "component"), r"custom.toml, line 4: ubm.component: there is no such key"),
        (RECIPE_TEXT.replace("32", "0"), r"custom.toml, line 4: ubm.components: .*greater than or equal to 1"),
        (RECIPE_TEXT.replace("'cosine'", "cosine"), r"custom.toml is not valid TOML.*line 7"),
        (f"method = 'jfa'\n{RECIPE_TEXT}", r"custom.toml, line 8: backend.scoring: the jfa method does not use"),
        ("seed = 1\nmethod = 'other'", r"custom.toml, line 2: method: expected one of ivector"),
        ('[augment]\nnoise = "C:\\Users"\n', "single quotes"),
        ('[augment]\nnoise = "C:\\new"\n', "single quotes"),
        ("", "custom.toml is empty"),
    ],
)
def test_load_recipe_error_names_file_and_line(tmp_path, text, message):
    (tmp_path / "custom.toml").write_text(text)
    with pytest.raises(InvalidRecipe, match=message):
        load_recipe(tmp_path / "custom.toml")


@pytest.mark.parametrize("override", ["ubm.size=3", "ubm", "seed.x=1", "ivector.criterion=best", "ubm.components=1.5"])
def test_load_recipe_error_names_invalid_override(override):
    with pytest.raises(InvalidRecipe, match=f"The setting '{override}'"):
        load_recipe("tiny", [override])


def test_load_recipe_lists_built_in_names_for_unknown_name():
    with pytest.raises(InvalidRecipe, match="kaldi-like"):
        load_recipe("best")


@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("jfa", "ivector.rank=10"),
        ("jfa", "backend.lda=10"),
        ("default", "cohort.size=20"),
        ("jfa", "network=some.onnx"),
        ("gmm-ubm", "jfa.iterations=1"),
        ("gmm-ubm", "learned.steps=10"),
        ("neural", "ubm.components=8"),
        ("neural", "augment.copies=2"),
    ],
)
def test_load_recipe_rejects_key_unused_by_method(name, override):
    with pytest.raises(InvalidRecipe, match=f"The setting '{override}'.* method does not use this key"):
        load_recipe(name, [override])


def test_method_override_skips_unused_keys_of_built_in_recipe():
    recipe = load_recipe("tiny", ["method=JFA"])
    assert (recipe.method, recipe.ubm) == ("jfa", load_recipe("tiny").ubm)


@pytest.mark.parametrize("override", ["ubm.covariance=full", "features=[{}, {}]", "cohort.size=3"])
def test_gmm_ubm_recipe_rejects_unsupported_value(override):
    with pytest.raises(InvalidRecipe, match=r"gmm-ubm method (needs|takes)|at least 10"):
        load_recipe("gmm-ubm", [override])


def test_neural_recipe_requires_network():
    with pytest.raises(InvalidRecipe, match=r"network: .*requires"):
        parse_recipe("method = 'neural'")


@pytest.mark.parametrize("method", ["ivector", "jfa", "gmm-ubm", "neural"])
def test_load_adaptation_recipe_skips_unused_keys_and_paths_of_format_1(method):
    stored_recipe = {
        "method": method,
        "network": "alice/network.onnx" if method == "neural" else "",
        "ivector": {"rank": 200},
        "jfa": {"speaker_rank": 150},
        "cohort": {"size": 100},
        "backend": {"lda": 128, "min_recordings": 3},
        "augment": {"copies": 0, "noise": "alice/noise", "rooms": "alice/rooms"},
        "calibration": {"speakers": 20},
    }
    recipe = load_adaptation_recipe(Bundle("id", None, {"recipe": stored_recipe}), ["seed=7"])
    assert (recipe.method, recipe.seed, recipe.calibration.speakers) == (method, 7, 20)
    assert recipe.get_external_resources() == {}


@pytest.mark.parametrize(
    ("override", "message"), [("ubm.components=8", "requires training a new model"), ("cohort.size=20", "does not use")]
)
def test_load_adaptation_recipe_rejects_ineffective_override(bundle, override, message):
    assert load_adaptation_recipe(bundle, ["adapt.weight=7"]).adapt.weight == 7
    with pytest.raises(InvalidRecipe, match=message):
        load_adaptation_recipe(bundle, [override])


@pytest.mark.parametrize(
    ("network", "expected"),
    [("owner/repository", "owner/repository"), ("alice/models", ""), ("/home/alice/a.onnx", ""), ("a.onnx", "")],
)
def test_strip_paths_keeps_only_hub_reference(tmp_path, monkeypatch, network, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "alice/models").mkdir(parents=True)
    assert load_recipe("neural", [f"network={network}"]).strip_paths().network == expected
