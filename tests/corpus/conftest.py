import pytest


@pytest.fixture
def create_files(tmp_path):
    """Create empty files under `tmp_path`: corpus readers decode no audio."""

    def create_files(*relative_paths):
        for relative_path in relative_paths:
            (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / relative_path).touch()

    return create_files
