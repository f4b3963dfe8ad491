"""A record's page, and creating, editing and deleting one."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode

from common import json_codec
from crm.admin.cells import render_field_value, render_record_link
from crm.admin.changes import describe_changes
from crm.admin.record_forms import RecordForm, get_editable_fields
from crm.admin.table_query import get_type_or_404, parse_id_or_404
from crm.connectors.cache import get_record_connection
from crm.connectors.errors import IgnoredValuesError
from crm.connectors.writeback.push import write_through
from crm.models import Record
from crm.records.conditional_write import update_record_conditionally
from crm.records.history import get_record_changes
from crm.records.proxies import RecordLoader, RecordProxy
from crm.records.schema import FieldInfo, TypeInfo
from crm.records.spaces import get_default_space
from crm.records.write import WriteContext, WriteRequest, try_delete_record, try_write_record
from crm.records.write_types import WriteResult
from crm.services.search import search_records
from crm.workspace.admin.base import (
    AdminRequest,
    add_errors_to_form,
    get_post_data,
    paginate_rows,
    render_page,
)
from crm.workspace.admin.edit_session import EditSession, Precondition
from crm.workspace.models import Member
from runs.undo.merges import get_undoable_merges

MAX_RELATED_RECORDS = 5


def _load_record(request: AdminRequest, pk: int) -> tuple[RecordLoader, RecordProxy, TypeInfo]:
    loader = RecordLoader(request.user)
    if not (proxy := loader.load_records([pk]).get(pk)):
        raise Record.DoesNotExist
    return loader, proxy, loader.schema.get_type(proxy["type"])


def _get_breadcrumb(type_info: TypeInfo) -> tuple[str, str]:
    return type_info.name, reverse("admin:crm_record_table", args=[type_info.key])


def record_detail(request: AdminRequest, pk: int) -> HttpResponse:
    loader, proxy, type_info = _load_record(request, pk)
    field_values = [
        (field, render_field_value(field, proxy[key], loader.get_workspace()))
        for key, field in type_info.fields.items()
    ]
    changes_page = paginate_rows(request, get_record_changes(pk, request.user), page_size=20)
    context = {
        "title": str(proxy),
        "breadcrumbs": [_get_breadcrumb(type_info)],
        "pk": pk,
        "type_info": type_info,
        "field_values": field_values,
        "merges": get_undoable_merges(request.user).filter(kept_id=pk).order_by("-pk"),
        "page": changes_page,
        "changes": describe_changes(changes_page.rows, type_info, loader),
        "connection": get_record_connection(pk),
    }
    return render_page(request, "crm/record.html", context)


def show_related_records(request: AdminRequest, pk: int) -> HttpResponse:
    """List the records that link to this one. This scans whole tables, so the page loads it lazily."""
    loader, _, type_info = _load_record(request, pk)
    sections = [
        _build_related_section(pk, source_type, field, request.user, loader)
        for source_type in loader.schema.types.values()
        for field in source_type.fields.values()
        if field.links_to == type_info.key
    ]
    return render(request, "crm/related.html", {"sections": sections})


def _build_related_section(
    pk: int, source_type: TypeInfo, field: FieldInfo, member: Member, loader: RecordLoader
) -> dict[str, Any]:
    conditions = {"match": "all", "rules": [{"field": field.key, "op": "is", "value": pk}]}
    records = search_records(
        type_key=source_type.key, conditions=conditions, member=member, now=timezone.now(), zone=member.zone
    )
    proxies = loader.create_proxies(records[: MAX_RELATED_RECORDS + 1])
    return {
        "name": source_type.name if field.key == field.links_to else f"{source_type.name} (as {field.label})",
        "links": [render_record_link(proxy) for proxy in proxies[:MAX_RELATED_RECORDS]],
        "table_url": len(proxies) > MAX_RELATED_RECORDS
        and f"{_get_breadcrumb(source_type)[1]}?{urlencode({'conditions': json_codec.dumps(conditions)})}",
        "add_url": f"{reverse('admin:crm_record_add', args=[source_type.key])}?{field.key}={pk}",
    }


def record_create(request: AdminRequest, type_key: str) -> HttpResponse:
    type_info = get_type_or_404(type_key)
    member = request.user
    form = RecordForm(
        get_post_data(request),
        fields=get_editable_fields(type_info),
        member=member,
        current=_get_initial_values(request, type_info),
    )
    form.fields["name"].widget.attrs["autofocus"] = True
    if form.is_valid():
        with add_errors_to_form(form):
            write_context = WriteContext(member, "page")
            # Django masks the CSRF token anew for each rendering, so it identifies one instance of the form.
            request_id = request.POST.get("csrfmiddlewaretoken", "")
            try:
                result = write_through(
                    try_write_record,
                    type_key=type_key,
                    write=WriteRequest(form.get_values()),
                    write_context=write_context,
                    now=timezone.now(),
                    request_id=request_id,
                )
            except IgnoredValuesError as error:
                # The record exists, so submitting the form with corrected values would create a duplicate.
                messages.error(request, error.message)
                return redirect("admin:crm_record_change", error.record_id)
            messages.success(request, f"Created “{result.record}”.")
            return redirect("admin:crm_record_change", result.record.pk)
    context = {
        "title": f"New {type_info.name.lower()}",
        "breadcrumbs": [_get_breadcrumb(type_info)],
        "form": form,
        "submit": "Create",
    }
    return render_page(request, "components/form.html", context)


def _get_initial_values(request: AdminRequest, type_info: TypeInfo) -> dict[str, Any]:
    """Return a new record's initial values: links from the query string, and a space that keeps it from being public."""
    link_ids = {key: parse_id_or_404(request.GET[key]) for key in type_info.link_keys if key in request.GET}
    linked_records = RecordLoader(request.user).load_records(link_ids.values())
    default_space = get_default_space(request.user)
    spaces = [proxy["space"] for proxy in linked_records.values()] or [default_space and default_space.key]
    return {key: linked_records.get(pk) for key, pk in link_ids.items()} | {
        "owner": request.user.username,
        "space": spaces[0],
    }


def record_edit(request: AdminRequest, pk: int) -> HttpResponse:
    _, proxy, type_info = _load_record(request, pk)

    def build_form(data: Any) -> RecordForm:
        _, current, current_type = _load_record(request, pk)
        return RecordForm(
            data, fields=get_editable_fields(current_type), member=request.user, current=current
        )

    def save_form(form: RecordForm, precondition: Precondition) -> WriteResult:
        return write_through(
            update_record_conditionally,
            precondition=precondition,
            record_id=pk,
            values=form.get_values(changed_only=True),
            write_context=WriteContext(request.user, "page"),
            now=timezone.now(),
        )

    session = EditSession(get_post_data(request), row=Record(pk=pk), build_form=build_form)
    if result := session.save(save_form):
        if result.change:
            messages.success(request, "Saved.")
        else:
            messages.info(request, "Nothing was changed.")
        return redirect("admin:crm_record_change", pk)
    breadcrumbs = [_get_breadcrumb(type_info), (str(proxy), reverse("admin:crm_record_change", args=[pk]))]
    return render_page(
        request,
        "components/form.html",
        {"title": f"Edit {proxy}", "breadcrumbs": breadcrumbs, "form": session.form},
    )


def record_delete(request: AdminRequest, pk: int) -> HttpResponse:
    result = write_through(
        try_delete_record, record_id=pk, write_context=WriteContext(request.user, "page"), now=timezone.now()
    )
    messages.success(request, f"Deleted “{result.record}”.")
    return redirect("admin:crm_record_table", result.record_data["type"])
