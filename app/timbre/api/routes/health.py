"""Endpoints for load balancers and monitoring. They need no key, and never queue behind audio."""

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from timbre.api.routing import describe_error_responses
from timbre.api.schemas.health import LivenessResponse, ReadinessResponse
from timbre.services.container import Services

router = APIRouter(tags=["Health"])


@router.get("/healthz", name="check_alive")
async def check_liveness() -> LivenessResponse:
    """The process responds."""
    return LivenessResponse()


@router.get("/readyz", name="check_ready", responses=describe_error_responses(["unavailable"]))
def check_readiness(request: Request) -> ReadinessResponse:
    """The database responds, the disk accepts writes, and the active model is loaded."""
    services: Services = request.state.runtime.services
    services.readiness.check_storage()
    return ReadinessResponse(model=services.model_registry.get_active_bundle().id)


@router.get("/metrics", name="get_metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """Metrics in the Prometheus text format, summed over this replica's workers."""
    services: Services = request.state.runtime.services
    return PlainTextResponse(services.metrics.render_metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
