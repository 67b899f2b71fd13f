"""The retry policy. A request is repeated only if it had no effect, or if it is idempotent."""

from typing import Any

from tenacity import RetryCallState, retry_if_exception, stop_before_delay, wait_exponential_jitter

from timbre.client.errors import ApiError, TransportError

_MAX_TRANSPORT_FAILURES = 3
_UNPROCESSED_CODES = ("too_many_attempts", "overloaded", "upload_timeout")
_compute_backoff = wait_exponential_jitter(multiplier=0.25, max=5, jitter=0.25)


def build_retry_options(is_idempotent: bool, timeout_seconds: float) -> dict[str, Any]:
    """Return tenacity's arguments for one request. No retry starts later than `timeout_seconds` after the request."""
    transport_failure_count = 0

    def is_retryable(error: BaseException) -> bool:
        nonlocal transport_failure_count
        if isinstance(error, ApiError):  # `unavailable` can follow a commit whose acknowledgment was lost
            return error.code in _UNPROCESSED_CODES or (is_idempotent and error.code == "unavailable")
        if isinstance(error, TransportError) and error.is_transient:
            transport_failure_count += 1
            return (is_idempotent or not error.may_have_arrived) and transport_failure_count < _MAX_TRANSPORT_FAILURES
        return False

    return {
        "retry": retry_if_exception(is_retryable),
        "wait": _compute_delay,
        "stop": stop_before_delay(timeout_seconds),
        "reraise": True,
    }


def _compute_delay(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.retry_after if isinstance(error, ApiError) and error.retry_after else _compute_backoff(state)
