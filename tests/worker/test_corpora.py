import pytest

from tests.services.test_damaged_values import corrupt_speaker
from tests.support.audio import make_wav
from tests.support.jobs import assert_job_succeeded, cancel_job, make_zip, read_corpus_files, run_job, submit_job
from tests.support.service import assert_success
from timbre.corpus.tables import TextFile
from timbre.db.tables import recordings
from timbre.errors import UnreadableAudio
from timbre.training.progress import ProgressReporter
from timbre.worker.corpora import CorpusLoader

pytestmark = pytest.mark.small_bundle


def load_entries(app, response, scratch_directory):
    services = app.services
    job = services.jobs.get_job(assert_success(response)["id"])
    loader = CorpusLoader(services.training_jobs, services.job_files, services.settings)
    return loader.load_entries(job, scratch_directory, ProgressReporter())


def build_manifest(corpus):
    return "path,speaker\n" + "".join(f"{name},{name.split('/')[0]}\n" for name in read_corpus_files(corpus))


@pytest.mark.sqlite_only
def test_zip_accepts_manifest_with_any_name(isolated_app, corpus):
    files = {f"data\\wav\\{name.replace('/', 'é')}": audio for name, audio in read_corpus_files(corpus).items()}
    rows = [f"{name[5:]};{name[9:20]}" for name in files]
    upload = make_zip(files | {"data\\Liste.csv": "\r\n".join(["Path;Speaker", *rows, "wav/missing.wav;speaker-000"])})

    job = assert_job_succeeded(run_job(isolated_app, submit_job(isolated_app.admin, upload)))

    assert (job["evaluation"]["speakers"], job["evaluation"]["held_out_of_calibration"]) == (4, False)
    assert any("missing.wav" in notice for notice in job["notices"])


@pytest.mark.sqlite_only
def test_zipped_kaldi_segments_are_decoded_from_database(isolated_app, tmp_path):
    list_files = {
        "wav.scp": "call audio/../audio/call.wav",
        "segments": "a call 1 3\nb call 3 4",
        "utt2spk": "a john\nb john",
    }
    response = submit_job(isolated_app.admin, make_zip(list_files | {"audio/call.wav": make_wav("john")}))

    entries = load_entries(isolated_app, response, tmp_path)

    assert [len(entry.load_waveform().channels[0]) for entry in entries] == [32_000, 16_000]
    assert not list(tmp_path.iterdir())


@pytest.mark.sqlite_only
def test_manifest_is_restricted_to_corpus_directory(open_app, create_database, corpus, tmp_path):
    app, manifest = open_app(create_database(corpus_dir=corpus)), build_manifest(corpus)
    (tmp_path / "private.wav").touch()

    def get_job_error(upload=None, **fields):
        job = run_job(app, submit_job(app.admin, upload, **fields))
        assert job["status"] == "failed"
        return job["error"]

    assert_job_succeeded(run_job(app, submit_job(app.admin, manifest.encode("utf-16"))))

    error = get_job_error(f"{manifest}{tmp_path}/private.wav,eve\n".encode())
    assert error.startswith("manifest, line 50") and "outside" in error
    assert "files that exist in TIMBRE_CORPUS_DIR" in get_job_error(b"path,speaker\nmissing.wav,ann\n")
    assert "outside" in get_job_error(path="..")
    assert "speaker-000 has no speaker directories" in get_job_error(path="speaker-000")


@pytest.mark.sqlite_only
def test_uploaded_manifest_is_parsed_without_writing_file(
    open_app, create_database, corpus, tmp_path, inject_race_condition
):
    app, scratch_listings = open_app(create_database(corpus_dir=corpus)), []
    response = submit_job(app.admin, build_manifest(corpus).encode())
    inject_race_condition(TextFile, "parse_table", lambda: scratch_listings.append(list(tmp_path.iterdir())))

    entries = load_entries(app, response, tmp_path)

    assert scratch_listings == [[]]
    assert [entry.path for entry in entries] == [corpus / name for name in read_corpus_files(corpus)]


def test_damaged_enrolled_recording_raises_unreadable_audio(app, client, tmp_path):
    assert_success(client.enroll_speaker("john"))
    corrupt_speaker(app, client, "john", [recordings.c.audio])
    response = submit_job(app.admin, tenants=client.tenant_id)

    [entry] = load_entries(app, response, tmp_path)

    with pytest.raises(UnreadableAudio, match="damaged"):
        entry.load_waveform()
    assert not list(tmp_path.iterdir())
    cancel_job(app.admin, response.json())


@pytest.mark.sqlite_only
def test_zip_is_indexed_without_writing_files(isolated_app, corpus, tmp_path, inject_race_condition):
    files, scratch_listings = read_corpus_files(corpus), []
    response = submit_job(isolated_app.admin, make_zip(files | {"manifest.csv": build_manifest(corpus)}))
    inject_race_condition(TextFile, "parse_table", lambda: scratch_listings.append(list(tmp_path.iterdir())))

    entries = load_entries(isolated_app, response, tmp_path)

    assert scratch_listings == [[]]
    assert {entry.id: entry.source.read_audio() for entry in entries} == files
