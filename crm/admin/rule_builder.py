"""JSON endpoints for the rule builder and the record picker."""

from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone

from common import json_codec
from crm.admin.widgets import parse_conditions_json
from crm.models import FieldType, Record, RuleGroup
from crm.records.schema import FieldInfo, load_schema
from crm.records.sort_keys import casefold_text
from crm.rules.columns import SortKeyExpression
from crm.rules.operators import get_equality_operator, get_operator, get_operator_labels
from crm.rules.resolver import FieldReference, iter_field_references, resolve_field_reference
from crm.rules.tree import Group, Rule, get_rules, iter_nodes
from crm.rules.validation import check_group, has_placeholder, parse_conditions
from crm.services.search import search_records
from crm.workspace.admin.base import AdminRequest
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member
from crm.workspace.models.members import get_timezone_names

SAMPLE_SIZE = 5
MAX_PICKER_CHOICES = 10


def _build_json_response(data: Any) -> HttpResponse:
    return HttpResponse(json_codec.dumps(data), content_type="application/json")


def list_rule_fields(request: AdminRequest) -> HttpResponse:
    member = request.user
    schema = load_schema()
    type_info = schema.types.get(request.GET.get("type", ""))
    views = RuleGroup.objects.visible_to(member).filter(record_type=type_info.id if type_info else 0)
    members = get_workspace_cache().list_members_by_name()
    return _build_json_response(
        {
            "fields": [
                _serialize_field_reference(target, member)
                for target in iter_field_references(type_info.fields, schema)
            ]
            if type_info
            else [],
            "operators": {
                field_type: _serialize_operators(field_type) for field_type in [*FieldType.values, "any"]
            },
            "members": [[candidate.username, str(candidate)] for candidate in members],
            "views": list(views.exclude(conditions=None).order_by("name").values("name", "conditions")),
        }
    )


def _serialize_field_reference(target: FieldReference, member: Member) -> dict[str, Any]:
    field = target.field
    return {
        "path": target.path,
        "label": target.label,
        "group": " › ".join(link.label for link in target.links) or None,
        "is_member_field": target.is_member_field,
        "type": field.type,
        "options": _get_options(field, member),
        "links_to": field.links_to,
    }


def _get_options(field: FieldInfo, member: Member) -> list[Any]:
    if field.key == "space":
        return list(get_workspace_cache().get_space_names(member).items())
    return field.options


def _serialize_operators(field_type: str) -> list[dict[str, str]]:
    labels = get_operator_labels(field_type, allow_changes=field_type != "any")
    return [
        {"key": op, "label": label, "operand_kind": get_operator(op, field_type).operand_kind}
        for op, label in labels.items()
    ]


def preview_rules(request: AdminRequest) -> HttpResponse:
    """Return the validation errors by depth-first rule index, or else a match count and a sample."""
    query = request.GET
    payload = {"errors": [], "summary": "", "sample": []}
    type_key = query.get("type") or None
    try:
        group = parse_conditions(parse_conditions_json(query.get("conditions")))
    except ValidationError as error:
        return _build_json_response(payload | {"summary": " ".join(error.messages)})
    check_options = {"allow_changes": "changes" in query, "allow_placeholders": "placeholders" in query}
    rule_paths = [path for path, node in iter_nodes(group) if isinstance(node, Rule)]
    if errors := check_group(group, type_key=type_key, **check_options):
        messages_by_path = {path.rpartition(".")[0]: message for path, message in errors}
        rule_errors = [
            {"rule": index, "message": messages_by_path.pop(path)}
            for index, path in enumerate(rule_paths)
            if path in messages_by_path
        ]
        return _build_json_response(
            payload | {"errors": rule_errors, "summary": " ".join(messages_by_path.values())}
        )
    member = request.user
    zone = ZoneInfo(query["timezone"]) if query.get("timezone") in get_timezone_names() else member.zone
    return _build_json_response(
        payload | (_summarize_matches(group, type_key, member, zone) if type_key else {})
    )


def _summarize_matches(group: Group, type_key: str, member: Member, zone: ZoneInfo) -> dict[str, Any]:
    rules = get_rules(group)
    if any(rule.op in ("changed", "changed_from") for rule in rules):
        return {"summary": "Which records match depends on how they change."}
    if any(has_placeholder(rule.value) for rule in rules):
        return {"summary": "Which records match depends on values from the run."}
    verbs = ("matches", "match")
    for rule in rules:
        if rule.op == "changed_to":
            verbs = ("has these values now", "have these values now")
            rule.op = get_equality_operator(
                resolve_field_reference(rule.field, type_key, load_schema()).field.type
            ).key
    records = search_records(
        type_key=type_key, conditions=group, member=member, now=timezone.now(), zone=zone
    )
    count = records.count()
    sample = records[:SAMPLE_SIZE] if count else []
    return {
        "summary": f"1 record {verbs[0]}" if count == 1 else f"{count:,} records {verbs[1]}",
        "sample": [
            {"name": str(row), "url": reverse("admin:crm_record_change", args=[row.pk])} for row in sample
        ],
    }


def record_choices(request: AdminRequest) -> HttpResponse:
    """Records of a type for the picker: those that match `q`, or the one with `id`."""
    member = request.user
    query = request.GET
    conditions = {"rules": [{"field": "id", "op": "is", "value": query["id"]}]} if "id" in query else None
    try:
        records = search_records(
            type_key=query.get("type", ""),
            conditions=conditions,
            member=member,
            now=timezone.now(),
            zone=member.zone,
            text=query.get("q", ""),
        )
    except ValidationError:
        return _build_json_response([])
    # An exact name match must be listed, however many other records contain the search terms.
    exact_matches = records.alias(name=SortKeyExpression("name")).filter(
        name=casefold_text(query.get("q", "").strip())
    )
    exact_rows = list(exact_matches[:MAX_PICKER_CHOICES]) if query.get("q") else []
    rows = dict.fromkeys([*exact_rows, *records[:MAX_PICKER_CHOICES]])
    return _build_json_response(
        [
            {
                "id": row.pk,
                "name": str(row),
                "detail": _get_record_subtitle(row),
                "is_exact": row in exact_rows,
            }
            for row in rows
        ]
    )


def _get_record_subtitle(record: Record) -> str:
    """Return text that distinguishes records with the same name."""
    return record.values.get("email") or record.values.get("domain") or record.external_id or ""
