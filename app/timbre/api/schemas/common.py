"""Base classes and field types that several schemas share."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

ID_CHARACTERS = "[A-Za-z0-9._@+:-]"
ID_PATTERN = f"^{ID_CHARACTERS}{{1,128}}$"
SINGLE_LINE_PATTERN = r"^[^\x00-\x1f\x7f]+$"
FILE_SCHEMA = {"type": "string", "format": "binary"}

PathId = Annotated[str, Path(alias="id", pattern=ID_PATTERN)]
PathSpeakerId = Annotated[
    str, Path(alias="id", pattern=ID_PATTERN, description="1 to 128 letters, digits or `._@+:-`.", examples=["alice"])
]
RoundedFloat = Annotated[float, AfterValidator(lambda value: round(value, 2))]
ModelId = Annotated[str, Field(description="The id of the model bundle.", examples=["9f2c41d7a0b3e865"])]

CURSOR_DESCRIPTION = "The `next` value of the previous page."


class NamedSchema(BaseModel):
    """`schema_name` is the OpenAPI component name. Generated clients depend on it, so it must not change."""

    def __init_subclass__(cls, schema_name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if schema_name:
            cls.__name__ = cls.__qualname__ = schema_name  # Pydantic derives component names from these


class RequestModel(NamedSchema):
    model_config = ConfigDict(extra="forbid")


class ResponseModel(NamedSchema):
    model_config = ConfigDict(from_attributes=True, validate_by_name=True)


class PageResponse(ResponseModel):
    next: str | None = Field(
        validation_alias="next_cursor", description="Pass it as `after` to get the next page. Null on the last page."
    )


class PageQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, pattern=ID_PATTERN, description=CURSOR_DESCRIPTION)
