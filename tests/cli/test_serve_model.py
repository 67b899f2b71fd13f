import shutil
from pathlib import Path

from timbre.bundles import load_bundle
from timbre.settings import get_named_bundles_directory

GOLDEN_BUNDLE = Path(__file__).parents[1] / "golden/bundles/neural"


def test_serve_model_name_seeds_only_new_database(create_database, start_server):
    settings = create_database()
    shutil.copytree(GOLDEN_BUNDLE, get_named_bundles_directory(Path(settings["data_dir"])) / "named")
    for name, expected_warning in ("named", False), ("default", True):
        server = start_server(settings, "--model", name).wait_until_ready()
        server.stop_process()
        model_ids = [record["model"] for record in server.read_log_records() if "url" in record]
        assert model_ids == [load_bundle(GOLDEN_BUNDLE).id]
        assert ("is not served" in server.log_path.read_text()) == expected_warning
