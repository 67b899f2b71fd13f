import json

import pytest

from tests.support.jobs import JOBS_URL, MINIMAL_ZIP, MODELS_URL, submit_job
from tests.support.service import assert_problem
from timbre.services.jobs.training import TrainingRequest
from timbre.training.recipes.uploaded_recipes import parse_uploaded_recipe

pytestmark = [pytest.mark.sqlite_only, pytest.mark.small_bundle]


@pytest.mark.parametrize(
    ("fields", "code", "expected_message"),
    [
        ({"recipe": "tiniest"}, "invalid_recipe", "built-in"),
        ({"recipe": __file__}, "invalid_recipe", "built-in"),
        ({"recipe": "[ubm]\ncomponents = 0", "set": []}, "invalid_recipe", "line 2"),
        ({"recipe": "[augment]\nnoise = 'noises'"}, "invalid_recipe", "TIMBRE_NOISE_DIR"),
        ({"recipe": "neural", "set": "network=someone/network"}, "invalid_recipe", "network"),
        ({"set": "cluster=scheduler.invalid"}, "invalid_recipe", "no such key"),
        ({"cluster": "scheduler.invalid"}, "invalid_request", "no field 'cluster'"),
        ({"recipe": "#" * 70_000}, "invalid_request", "64 kB"),
        ({"recipe": ["tiny", "jfa"]}, "invalid_request", "twice"),
        ({"tenants": "default"}, "invalid_request", "exactly one"),
        ({"kind": "activate"}, "invalid_request", "kind"),
        ({"model": "abc"}, "invalid_request", "kind=adapt"),
    ],
)
def test_create_job_names_invalid_field(app, fields, code, expected_message):
    assert expected_message in assert_problem(submit_job(app.admin, MINIMAL_ZIP, **fields), 422, code)


def test_job_and_model_routes_require_operator_scope(client):
    responses = submit_job(client, MINIMAL_ZIP), client.get(JOBS_URL), client.get(MODELS_URL), client.post(MODELS_URL)
    for response in responses:
        assert_problem(response, 403, "forbidden")


def test_uploaded_recipe_is_restricted_to_noise_directory(open_app, create_database, tmp_path):
    noise_directory = tmp_path / "noise"
    noise_directory.mkdir()
    (noise_directory / "link").symlink_to(tmp_path)
    app = open_app(create_database(noise_dir=noise_directory))
    settings = app.services.settings

    assert parse_uploaded_recipe("Tiny", [], settings).augment.noise == str(noise_directory)
    assert parse_uploaded_recipe("tiny", ["augment.noise=cars"], settings).augment.noise == f"{noise_directory}/cars"
    assert parse_uploaded_recipe("neural", [], settings).network
    for outside_path in ("..", "link", tmp_path):
        assert_problem(submit_job(app.admin, MINIMAL_ZIP, set=f"augment.noise='{outside_path}'"), 422, "invalid_recipe")


def test_training_request_keeps_stored_json_format():
    stored_json = '{"recipe": "tiny", "set": ["seed=1"], "source": "tenants", "path": "", "tenants": ["a"]}'
    request = TrainingRequest("tiny", ["seed=1"], "tenants", "", ["a"])

    assert TrainingRequest.from_json(json.loads(stored_json)) == request
    assert json.dumps(request.to_json()) == stored_json
