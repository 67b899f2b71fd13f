"""Resumable downloads of files that are pinned by size and SHA-256."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential
from tqdm import tqdm

from timbre.errors import TimbreError

_CONNECTION_COUNT = 8
_TIMEOUT_SECONDS = 30
_MAX_ATTEMPT_COUNT = 6


class DownloadFailed(TimbreError):
    code = "download_failed"


@dataclass(frozen=True)
class PinnedFile:
    relative_path: str  # in the download directory
    url: str
    byte_count: int
    sha256: str

    def matches_path(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.byte_count:
            return False
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256


def validate_files(files: Sequence[PinnedFile], directory: Path) -> None:
    """Raise DownloadFailed unless `directory` contains all of `files` with their pinned content."""
    if invalid_files := _find_invalid_files(files, directory):
        file = invalid_files[0]
        path = directory / file.relative_path
        raise DownloadFailed(
            f"{path} {f'does not have the SHA-256 {file.sha256}' if path.exists() else 'does not exist'}. "
            f"Download it from {file.url} ({len(invalid_files)} of {len(files)} files are missing or different)."
        )


def download_files(files: Sequence[PinnedFile], directory: Path) -> None:
    """Download each of `files` that is missing or different in `directory`, resuming partial files."""
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        try:
            asyncio.run(_download_concurrently(_find_invalid_files(files, directory), directory))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


def _find_invalid_files(files: Sequence[PinnedFile], directory: Path) -> list[PinnedFile]:
    return [file for file in files if not file.matches_path(directory / file.relative_path)]


async def _download_concurrently(files: Sequence[PinnedFile], directory: Path) -> None:
    pending_files = iter(files)
    total_bytes = sum(file.byte_count for file in files)
    headers = {"Accept-Encoding": "identity"}  # a range must refer to the stored bytes
    with tqdm(desc="download", total=total_bytes, unit="B", unit_scale=True, leave=False, disable=None) as progress_bar:
        async with httpx.AsyncClient(headers=headers, timeout=_TIMEOUT_SECONDS, follow_redirects=True) as client:

            async def download_pending_files() -> None:
                for file in pending_files:
                    await _download_file(client, file, directory, progress_bar.update)

            async with asyncio.TaskGroup() as tasks:
                for _ in range(_CONNECTION_COUNT):
                    tasks.create_task(download_pending_files())


async def _download_file(
    client: httpx.AsyncClient, file: PinnedFile, directory: Path, count_bytes: Callable[[int], object]
) -> None:
    path = directory / file.relative_path
    partial_path = path.with_name(f"{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path.touch()
    count_bytes(partial_path.stat().st_size)
    try:
        await _append_remaining_bytes(client, file, partial_path, count_bytes)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else repr(error)
        raise DownloadFailed(
            f"The download of {file.url} failed: {cause}. Run the command again to resume, or save the file as {path}."
        ) from error
    if not file.matches_path(partial_path):
        partial_path.unlink()
        raise DownloadFailed(
            f"The download of {file.url} was deleted: expected {file.byte_count:,} bytes with the SHA-256 "
            f"{file.sha256}. Run the command again; if this recurs, the server or a proxy sends another file."
        )
    partial_path.replace(path)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(error, httpx.NetworkError | httpx.TimeoutException | httpx.RemoteProtocolError)


@retry(
    retry=retry_if_exception(_is_transient),
    stop=stop_after_attempt(_MAX_ATTEMPT_COUNT),
    wait=wait_exponential(),
    reraise=True,
)
async def _append_remaining_bytes(
    client: httpx.AsyncClient, file: PinnedFile, partial_path: Path, count_bytes: Callable[[int], object]
) -> None:
    offset = partial_path.stat().st_size
    if offset >= file.byte_count:
        return
    async with client.stream("GET", file.url, headers={"Range": f"bytes={offset}-"} if offset else {}) as response:
        response.raise_for_status()
        with partial_path.open("ab") as stream:
            if response.status_code != httpx.codes.PARTIAL_CONTENT:  # the body starts at byte 0
                stream.truncate(0)
                count_bytes(-offset)
                offset = 0
            async for chunk in response.aiter_bytes():
                offset += stream.write(chunk)
                count_bytes(len(chunk))
                if offset > file.byte_count:
                    return
