import importlib
import subprocess
import sys
from io import BytesIO

from tests.support.audio import make_wav
from tests.support.service import assert_success


def test_generated_client_enrolls_and_verifies(shared_server, server_client, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_bytes(server_client.get("/openapi.json").content)
    (tmp_path / "config.yml").write_text(
        "post_hooks: []\ncontent_type_overrides: {application/zip: application/octet-stream}"
    )
    options = "--path openapi.json --config config.yml --meta none --output-path generated --fail-on-warning"
    command = [sys.executable, "-m", "openapi_python_client", "generate", *options.split()]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr

    monkeypatch.syspath_prepend(tmp_path)
    package, models, types, enroll, verify = (
        importlib.import_module(f"generated{name}")
        for name in ("", ".models", ".types", ".api.speakers.enroll_speaker", ".api.recognition.verify_speaker")
    )

    def load_audio_file(speaker_name, name):
        return types.File(BytesIO(make_wav(speaker_name, name)), "audio.wav")

    with package.AuthenticatedClient(shared_server.url, server_client.key, httpx_args={"trust_env": False}) as client:
        problem = verify.sync("cori", client=client, body=load_audio_file("cori", "sample-1"))
        assert (type(problem), problem.code) == (models.Problem, "speaker_not_found")
        form = models.EnrollSpeakerFilesBody([load_audio_file("cori", "enroll"), load_audio_file("cori", "sample-2")])
        assert enroll.sync("cori", client=client, body=form).status == "enrolled"
        assert verify.sync("cori", client=client, body=load_audio_file("cori", "sample-1")).decision == "accept"
        assert verify.sync("cori", client=client, body=load_audio_file("john", "sample-1")).decision == "reject"
    assert len(assert_success(server_client.get("/v1/speakers/cori"))["recordings"]) == 2
