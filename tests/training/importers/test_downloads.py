import pytest

from timbre.training.importers.downloads import DownloadFailed, download_files, validate_files

CONTENT = bytes(range(250)) * 4


@pytest.fixture
def pinned_file(file_server):
    return file_server.add_file("nested/file.bin", CONTENT)


def test_download_requests_only_missing_and_corrupt_files(file_server, tmp_path):
    files = [file_server.add_file(f"{index}.bin", CONTENT[index:]) for index in range(12)]
    download_files(files, tmp_path)
    (tmp_path / "0.bin").write_bytes(CONTENT[::-1])
    (tmp_path / "1.bin").unlink()
    file_server.requests.clear()
    download_files(files, tmp_path)
    assert sorted(file_server.requests) == [("/0.bin", None), ("/1.bin", None)]
    assert all((tmp_path / f"{index}.bin").read_bytes() == CONTENT[index:] for index in range(12))


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_download_resumes_after_disconnect_and_transient_statuses(file_server, pinned_file, tmp_path, supports_ranges):
    file_server.injected_errors, file_server.supports_ranges = ["disconnect", 503, 429], supports_ranges
    download_files([pinned_file], tmp_path)
    assert [byte_range for _, byte_range in file_server.requests] == [None, *["bytes=500-"] * 3]
    assert (tmp_path / "nested/file.bin").read_bytes() == CONTENT


def test_second_run_resumes_failed_download_through_redirect(file_server, pinned_file, tmp_path):
    file_server.injected_errors = ["disconnect", 403]
    with pytest.raises(DownloadFailed, match=r"nested/file\.bin failed: HTTP 403"):
        download_files([pinned_file], tmp_path)
    assert not (tmp_path / "nested/file.bin").exists()
    file_server.redirects["/nested/file.bin"] = file_server.add_file("mirror", CONTENT).url
    download_files([pinned_file], tmp_path)
    assert file_server.requests[-1] == ("/mirror", "bytes=500-")
    assert (tmp_path / "nested/file.bin").read_bytes() == CONTENT


def test_download_stops_retrying(file_server, pinned_file, tmp_path):
    file_server.injected_errors = [500] * 100
    with pytest.raises(DownloadFailed, match="HTTP 500"):
        download_files([pinned_file], tmp_path)
    assert len(file_server.requests) == 6


@pytest.mark.parametrize("content", [CONTENT[::-1], CONTENT[:10], CONTENT * 2], ids=["different", "short", "long"])
def test_download_with_wrong_content_is_deleted(file_server, pinned_file, tmp_path, content):
    file_server.add_file("nested/file.bin", content)
    with pytest.raises(DownloadFailed, match=pinned_file.sha256):
        download_files([pinned_file], tmp_path)
    assert list((tmp_path / "nested").iterdir()) == []


def test_validate_files_names_missing_and_corrupt_file_and_keeps_it(pinned_file, tmp_path):
    with pytest.raises(DownloadFailed, match=f"does not exist. Download it from {pinned_file.url}"):
        validate_files([pinned_file], tmp_path)
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested/file.bin").write_bytes(CONTENT[::-1])
    with pytest.raises(DownloadFailed, match="does not have the SHA-256"):
        validate_files([pinned_file], tmp_path)
    assert (tmp_path / "nested/file.bin").exists()
