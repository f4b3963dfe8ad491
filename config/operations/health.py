from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.utils import timezone

from config.server.child_processes import WORKER_PROCESS
from runs.triggers.stalls import is_routing_stalled


def check_liveness(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "alive"})


def check_readiness(request: HttpRequest) -> JsonResponse:
    try:
        is_stalled = is_routing_stalled(timezone.now())
    except DatabaseError:
        return JsonResponse({"status": "The database does not answer."}, status=503)
    if WORKER_PROCESS.is_started and not WORKER_PROCESS.is_ready:
        return JsonResponse({"status": "The workers have not reached the broker yet."}, status=503)
    if is_stalled:
        # A server without workers must stay in its load balancer, because it still stores deliveries.
        status_code = 503 if WORKER_PROCESS.is_started else 200
        return JsonResponse({"status": "Routing has made no progress for over a minute."}, status=status_code)
    return JsonResponse({"status": "ready"})
