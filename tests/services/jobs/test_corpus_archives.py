import stat
import struct
import zipfile

import pytest
from sqlalchemy import select

from tests.support.jobs import JOBS_URL, MINIMAL_ZIP, count_job_chunks, make_zip, run_job, submit_job
from tests.support.service import assert_problem, assert_success
from timbre.db.tables import jobs

pytestmark = [pytest.mark.sqlite_only, pytest.mark.small_bundle]

CENTRAL_DIRECTORY_SIGNATURE = b"PK\x01\x02"


def make_zip_with_symlink():
    member = zipfile.ZipInfo("ann/1.wav")
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return make_zip({member: "../../timbre.db"})


def make_zip_with_encryption_flag():
    content = bytearray(MINIMAL_ZIP)
    content[content.index(CENTRAL_DIRECTORY_SIGNATURE) + 8] |= 1
    return bytes(content)


@pytest.mark.parametrize(
    ("upload", "expected_message"),
    [
        (make_zip({"../out.wav": b"x"}), "outside"),
        (make_zip({"ann\\..\\..\\out.wav": b"x"}), "outside"),
        (make_zip({"/out.wav": b"x"}), "outside"),
        (make_zip({"C:/out.wav": b"x"}), "outside"),
        (make_zip({"a" * 300: b"x"}), "too long"),
        (make_zip({"ann": b"x", "ann/1.wav": b"x"}), "both a file and a directory"),
        (make_zip({"ann/1.wav": b"x"}, zipfile.ZIP_BZIP2), "compression"),
        (make_zip_with_symlink(), "link"),
        (make_zip_with_encryption_flag(), "password"),
        (make_zip({}), "empty"),
        (MINIMAL_ZIP[:-30], "damaged"),
        (b"path\tspeaker\n1.wav\tann\n", "TIMBRE_CORPUS_DIR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_create_job_rejects_invalid_upload_and_deletes_draft(app, upload, expected_message):
    assert expected_message in assert_problem(submit_job(app.admin, upload), 422, "invalid_corpus")
    with app.services.database.open_connection() as transaction:
        assert not transaction.connection.execute(select(jobs).filter_by(status="draft")).all()


def test_create_job_enforces_upload_limits(open_app, create_database):
    app = open_app(create_database(max_corpus_mb=3, max_corpus_unpacked_mb=5, max_corpus_files=10))
    compressible_zip = make_zip({"ann/1.wav": bytes(6_000_000)}, zipfile.ZIP_DEFLATED)

    for upload, expected_message in [
        (compressible_zip, "UNPACKED"),
        (make_zip({f"ann/{index}": b"" for index in range(11)}), "10 files"),
        (make_zip({f"ann/{index}": b"" for index in range(25_000)}), "10 files"),
        (bytes(3_000_001), "3 MB"),
    ]:
        assert expected_message in assert_problem(submit_job(app.admin, upload), 413, "upload_too_large")
    chunked_body = iter([b'--b\r\nContent-Disposition: form-data; name="corpus"\r\n\r\n', bytes(4_000_000)])
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert_problem(app.admin.post(JOBS_URL, content=chunked_body, headers=headers), 413, "upload_too_large")
    assert (assert_success(app.admin.get(JOBS_URL))["items"], count_job_chunks(app)) == ([], 0)

    wrong_size_zip = bytearray(compressible_zip)
    struct.pack_into("<I", wrong_size_zip, wrong_size_zip.index(CENTRAL_DIRECTORY_SIGNATURE) + 24, 100)
    assert "damaged" in run_job(app, submit_job(app.admin, bytes(wrong_size_zip)))["error"]
