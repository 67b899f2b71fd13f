import re

import pytest

import timbre
from docs.generate_references import REFERENCE_DIRECTORY, RENDERERS


@pytest.mark.parametrize("file_name", RENDERERS)
def test_generated_reference_is_current(file_name):
    assert (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8") == RENDERERS[file_name](), "run `make docs`"


def test_python_reference_names_every_export_and_client_method():
    page = (REFERENCE_DIRECTORY / "python.md").read_text(encoding="utf-8")
    client_methods = {name for name in vars(timbre.Client) if not name.startswith("_")}
    assert {*timbre.__all__, *client_methods} - set(re.findall(r"\w+", page)) == set()
