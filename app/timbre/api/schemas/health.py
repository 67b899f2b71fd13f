"""Responses of the liveness and readiness probes."""

from typing import Literal

from timbre.api.schemas.common import ModelId, ResponseModel


class LivenessResponse(ResponseModel, schema_name="Alive"):
    status: Literal["ok"] = "ok"


class ReadinessResponse(LivenessResponse, schema_name="Ready"):
    model: ModelId
