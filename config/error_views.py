"""Error responses: JSON under /api/, HTML elsewhere."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string

from common.errors import format_error
from crm.workspace.admin.base import render_error_page


def handle_bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    text = "The request is too large or malformed, or came to an address other than NIGHTDESK_URL."
    return _build_minimal_response(request, "That request could not be read", text, 400)


def handle_permission_denied(request: HttpRequest, exception: Exception) -> HttpResponse:
    return _build_error_response(request, "Not allowed", format_error(exception), 403)


def handle_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _build_error_response(
        request, "That page had expired", "Nothing was changed. Reload it and try again.", 403
    )


def handle_not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/api/") and not request.path.endswith("/"):
        return _build_error_response(
            request, "Not found", "There is nothing here. The API's addresses end with a slash.", 404
        )
    return _build_error_response(
        request, "Not found", "There is nothing at this address, or you cannot see it.", 404
    )


def handle_server_error(request: HttpRequest) -> HttpResponse:
    return _build_minimal_response(
        request, "Something went wrong", "Try again. The server's log has the details.", 500
    )


def _build_error_response(request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
    is_enrollment_required = getattr(request, "is_enrollment_required", False)
    if request.path.startswith("/admin/") and request.user.is_authenticated and not is_enrollment_required:
        return render_error_page(request, title, text, status=status)
    return _build_minimal_response(request, title, text, status)


def _build_minimal_response(request: HttpRequest, title: str, text: str, status: int) -> HttpResponse:
    """Makes no query, because the database may be the cause of the error."""
    if request.path.startswith("/api/"):
        return JsonResponse({"detail": text}, status=status)
    return HttpResponse(
        render_to_string("components/standalone.html", {"title": title, "text": text}), status=status
    )
