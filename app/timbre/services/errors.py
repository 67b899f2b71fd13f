"""Errors of the use cases, and the storage errors that their callers handle. Audio errors are in timbre.errors."""

import math

from timbre.db.errors import DamagedValue as DamagedValue
from timbre.db.errors import DatabaseUnavailable as DatabaseUnavailable
from timbre.errors import TimbreError


class Unauthenticated(TimbreError):
    code = "unauthenticated"


class Forbidden(TimbreError):
    code = "forbidden"


class NotFound(TimbreError):
    code = "not_found"


class SpeakerNotFound(NotFound):
    code = "speaker_not_found"

    def __init__(self, speaker_id: str) -> None:
        super().__init__(f"There is no speaker '{speaker_id}'. Check the id, or enroll the speaker first.")


class Conflict(TimbreError):
    code = "conflict"


class NotEnrolled(Conflict):
    code = "not_enrolled"


class DuplicateRecording(Conflict):
    code = "duplicate_recording"


class UploadTimeout(TimbreError):
    code = "upload_timeout"


class UploadTooLarge(TimbreError):
    code = "upload_too_large"


class RetryableError(TimbreError):
    def __init__(self, message: str, retry_after_seconds: float = 1) -> None:
        super().__init__(message)
        self.retry_after = max(1, math.ceil(retry_after_seconds))


class TooManyAttempts(RetryableError):
    code = "too_many_attempts"


class Overloaded(RetryableError):
    code = "overloaded"

    def __init__(self) -> None:
        super().__init__("The request queue is full. Retry after the time in the Retry-After header.")
