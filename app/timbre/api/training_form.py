"""Receives a training job's form, and stores its corpus in the database as it arrives."""

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from timbre.api.multipart import PartWriter, is_multipart, read_multipart
from timbre.api.schemas.common import FILE_SCHEMA
from timbre.api.schemas.jobs import TrainingForm
from timbre.errors import InvalidRequest
from timbre.services.errors import UploadTooLarge
from timbre.services.jobs.files import JobFileWriter
from timbre.services.jobs.queue import DRAFT_LEASE_SECONDS

_CORPUS_FIELD = "corpus"
_REPEATABLE_FIELDS = ("set", "tenants")
_MAX_TEXT_BYTES = 64_000

FORM_SCHEMA: dict[str, Any] = TrainingForm.model_json_schema() | {"title": "Training job"}
FORM_SCHEMA["properties"][_CORPUS_FIELD] = {
    **FILE_SCHEMA,
    "description": "A zip file with one directory per speaker or with a manifest, or a manifest of TIMBRE_CORPUS_DIR.",
}


def validate_corpus_size(byte_count: int, max_corpus_mb: float) -> None:
    if byte_count > max_corpus_mb * 1e6:
        raise UploadTooLarge(
            f"The upload is over {max_corpus_mb:g} MB. Use TIMBRE_CORPUS_DIR, or raise TIMBRE_MAX_CORPUS_MB."
        )


async def receive_training_form(request: Request, corpus_writer: JobFileWriter, max_corpus_mb: float) -> TrainingForm:
    """Write the corpus to `corpus_writer`, and return the other fields."""
    content_type = request.headers.get("content-type", "")
    fields: list[tuple[str, bytearray]] = []

    async def read_chunks() -> AsyncIterator[bytes]:
        received_bytes = 0
        async for chunk in request.stream():
            received_bytes += len(chunk)
            validate_corpus_size(received_bytes, max_corpus_mb)
            yield chunk
            if received_bytes - corpus_writer.size > _MAX_TEXT_BYTES:
                raise InvalidRequest(f"The fields other than '{_CORPUS_FIELD}' are over {_MAX_TEXT_BYTES // 1000} kB.")
            if corpus_writer.has_full_chunk:
                await run_in_threadpool(corpus_writer.flush_chunks, lease_seconds=DRAFT_LEASE_SECONDS)

    def open_part(name: str, _content_type: str | None) -> PartWriter:
        if name == _CORPUS_FIELD:
            if corpus_writer.size:
                raise InvalidRequest(f"The field '{name}' is given twice. Put all recordings in one zip file.")
            return corpus_writer.write
        if name not in TrainingForm.model_fields:
            raise InvalidRequest(f"There is no field '{name[:64]}'. There are: {', '.join(FORM_SCHEMA['properties'])}.")
        fields.append((name, bytearray()))
        return fields[-1][1].extend

    if is_multipart(content_type):
        await read_multipart(content_type, read_chunks(), open_part)
    elif content_type.lower().startswith("application/x-www-form-urlencoded"):  # a form without a file
        body = b"".join([chunk async for chunk in read_chunks()])
        for name, value in parse_qsl(body.decode(errors="replace")):
            open_part(name, None)(memoryview(value.encode()))
    else:
        raise InvalidRequest(f"Send multipart/form-data, with the zip file in the field '{_CORPUS_FIELD}'.")
    return _parse_fields(fields)


def _parse_fields(fields: list[tuple[str, bytearray]]) -> TrainingForm:
    """Treat an empty field as absent, because browsers send empty inputs."""
    values_by_name: dict[str, list[str]] = defaultdict(list)
    for name, content in fields:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InvalidRequest(f"The field '{name}' is not UTF-8 text. Save it as UTF-8.") from None
        if text.strip():
            values_by_name[name] += text.replace(",", " ").split() if name == "tenants" else [text.rstrip()]
        if len(values_by_name.get(name, ())) > 1 and name not in _REPEATABLE_FIELDS:
            raise InvalidRequest(f"The field '{name}' is given twice. Give it once.")
    try:
        return TrainingForm.model_validate(
            {name: values if name in _REPEATABLE_FIELDS else values[0] for name, values in values_by_name.items()}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InvalidRequest(f"{first_error['loc'][0]}: {first_error['msg']}.") from None
