"""Shared utilities of the admin views. See docs/development/admin.md."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django import forms
from django.contrib import admin as django_admin
from django.contrib import messages
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.template.response import SimpleTemplateResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from common.errors import format_error, get_messages_by_path
from crm.workspace.models import Member
from crm.workspace.pagination import ListPage
from crm.workspace.permissions import require_builder

View = Callable[..., HttpResponseBase]


class AdminRequest(HttpRequest):
    """The request type of an `@admin_view` view."""

    user: Member


def admin_view(
    *,
    admin: bool = False,
    builds: bool = False,
    writes: bool = False,
    viewers_post: bool = False,
    post_only: bool = False,
) -> Callable[[View], View]:
    """Require authentication, activate the member's time zone and convert service exceptions to responses.

    By default viewers may GET but not POST. `writes` also denies them GET, `viewers_post` allows them to POST (a
    preview, their own inbox), `builds` requires the role member or admin, and `admin` requires the admin role.
    """

    def decorate_view(view: View) -> View:
        @wraps(view)
        def dispatch_request(request: AdminRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                return _redirect_to_sign_in(request)
            if admin and not request.user.is_admin:
                raise PermissionDenied("Only an admin can do this.")
            if builds:
                require_builder(request.user)
            if (writes or request.method == "POST" and not viewers_post) and not request.user.can_write:
                raise PermissionDenied("A viewer cannot make changes.")
            with timezone.override(request.user.zone):
                try:
                    response = view(request, *args, **kwargs)
                    return response.render() if isinstance(response, SimpleTemplateResponse) else response
                except ObjectDoesNotExist as error:
                    raise Http404 from error
                except ValidationError as error:
                    return _build_validation_response(request, format_error(error))

        return never_cache(
            require_http_methods(["POST"] if post_only else ["GET", "HEAD", "POST"])(dispatch_request)
        )

    return decorate_view


def render_page(
    request: HttpRequest, template: str, context: Mapping[str, Any] | None = None, *, status: int = 200
) -> HttpResponse:
    """Render a template that extends components/page.html. A fragment needs only Django's `render`."""
    return render(
        request, template, {**django_admin.site.each_context(request), **(context or {})}, status=status
    )


def render_error_page(request: HttpRequest, title: str, text: str, *, status: int) -> HttpResponse:
    if is_htmx(request):
        return HttpResponse(text, content_type="text/plain; charset=utf-8", status=status)
    return render_page(request, "components/error.html", {"title": title, "text": text}, status=status)


def is_htmx(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def redirect_to_referrer(request: HttpRequest, fallback: str = "admin:index") -> HttpResponse:
    """Redirect to the page that the request came from."""
    referrer = request.headers.get("Referer", "")
    return redirect(referrer if url_has_allowed_host_and_scheme(referrer, request.get_host()) else fallback)


def get_post_data(request: HttpRequest) -> Any:
    """The data to bind a form to: None on a GET. Unlike `request.POST or None`, an empty POST counts."""
    return request.POST if request.method == "POST" else None


@contextmanager
def add_errors_to_form(form: forms.BaseForm) -> Iterator[None]:
    """Catch a ValidationError and add its messages to `form`, on the matching field if there is one."""
    try:
        yield
    except ValidationError as error:
        for path, error_messages in get_messages_by_path(error).items():
            parts = path.split(".")
            field = next((name for name in (path, parts[0], parts[-1]) if name in form.fields), None)
            for text in error_messages:
                form.add_error(field, text if field or not path else f"{path}: {text}")


def paginate_rows(request: HttpRequest, rows: QuerySet[Any] | Sequence[Any], page_size: int = 50) -> ListPage:
    """Return one page, newest first unless `rows` is ordered. Fetches one extra row instead of running COUNT."""
    if isinstance(rows, QuerySet) and not rows.ordered:
        rows = rows.order_by("-pk")
    text = request.GET.get("page", "")
    number = max(int(text), 1) if text.isdecimal() and len(text) < 10 else 1
    offset = (number - 1) * page_size
    fetched_rows = list(rows[offset : offset + page_size + 1])
    return ListPage(fetched_rows[:page_size], number, offset + 1, len(fetched_rows) > page_size)


def _redirect_to_sign_in(request: HttpRequest) -> HttpResponse:
    if is_htmx(request):
        # After a redirect, htmx would swap the sign-in page into the target element.
        return HttpResponse(status=401, headers={"HX-Refresh": "true"})
    return redirect_to_login(request.get_full_path() if request.method == "GET" else reverse("admin:index"))


def _build_validation_response(request: HttpRequest, text: str) -> HttpResponse:
    if request.method == "POST" and not is_htmx(request):
        messages.error(request, text)
        return redirect_to_referrer(request)
    return render_error_page(request, "That did not work", text, status=400)
