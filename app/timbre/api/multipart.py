"""A streaming multipart reader. Starlette's reader spools large parts to temporary files."""

from collections.abc import AsyncIterator, Callable

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from timbre.errors import InvalidRequest

type PartWriter = Callable[[memoryview], object]


def is_multipart(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/form-data")


async def read_multipart(
    content_type: str, chunks: AsyncIterator[bytes], open_part: Callable[[str, str | None], PartWriter]
) -> None:
    """`open_part` receives each part's field name and Content-Type, and returns the writer for its bytes."""
    headers: dict[str, str] = {}
    header_name, header_value = bytearray(), bytearray()
    write_part: PartWriter
    is_complete = False

    def finish_header() -> None:
        headers[header_name.decode("latin-1").lower()] = header_value.decode("latin-1")
        header_name.clear()
        header_value.clear()

    def start_part() -> None:
        nonlocal write_part
        field_name = parse_options_header(headers.get("content-disposition"))[1].get(b"name", b"")
        write_part = open_part(field_name.decode(errors="replace"), headers.get("content-type"))

    def write_data(data: bytes, start: int, stop: int) -> None:
        write_part(memoryview(data)[start:stop])

    def finish_body() -> None:
        nonlocal is_complete
        is_complete = True

    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise InvalidRequest("The multipart Content-Type has no boundary. Let your HTTP library set that header.")
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": headers.clear,
                "on_header_field": lambda data, start, stop: header_name.extend(data[start:stop]),
                "on_header_value": lambda data, start, stop: header_value.extend(data[start:stop]),
                "on_header_end": finish_header,
                "on_headers_finished": start_part,
                "on_part_data": write_data,
                "on_end": finish_body,
            },
        )
        async for chunk in chunks:
            parser.write(chunk)
    except FormParserError as error:
        raise InvalidRequest(f"The multipart body is malformed: {error}.") from None
    if not is_complete:
        raise InvalidRequest("The multipart body ends before its closing boundary. Send the complete body.")


async def read_body_parts(
    content_type: str, chunks: AsyncIterator[bytes], open_part: Callable[[str, str | None], PartWriter], field_name: str
) -> None:
    """Like `read_multipart`, but treat any other body as a single part named `field_name`."""
    if is_multipart(content_type):
        await read_multipart(content_type, chunks, open_part)
    else:
        write_part = open_part(field_name, content_type or None)
        async for chunk in chunks:
            write_part(memoryview(chunk))
