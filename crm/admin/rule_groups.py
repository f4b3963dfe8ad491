"""Rule groups, which users know as the saved views of tables."""

from typing import Any

import django_filters
from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.db.models.functions import Lower
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.text import Truncator

from common import json_codec
from crm.admin import rule_builder
from crm.admin.record_types import get_type_choices
from crm.admin.table_query import TableQuery
from crm.admin.tables import get_view_url
from crm.admin.widgets import RuleBuilder, parse_conditions_json
from crm.models import RuleGroup
from crm.records.proxies import RecordLoader
from crm.records.schema import load_schema
from crm.rules.descriptions import describe_conditions
from crm.rules.validation import parse_conditions
from crm.services.rule_groups import delete_view, save_view
from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.columns import build_column
from crm.workspace.admin.filters import build_boolean_filter
from crm.workspace.admin.model_admin import EmptyState, ServiceModelAdmin

MAX_DESCRIPTION_LENGTH = 200


class RuleGroupFilter(django_filters.FilterSet):
    type = django_filters.ChoiceFilter(
        "record_type__key", label="Record type", choices=get_type_choices, empty_label="Any"
    )
    shared = build_boolean_filter("Shared")


class RuleGroupForm(forms.ModelForm):
    type = forms.ChoiceField(label="Record type", choices=get_type_choices)
    conditions = forms.CharField(label="Filter", required=False, widget=RuleBuilder(type_from="type"))
    loader: RecordLoader
    field_order = ["name", "type", "conditions", "text", "sort", "columns", "shared"]

    class Meta:
        model = RuleGroup
        fields = ["name", "text", "shared"]
        labels = {"text": "Search words", "shared": "Share with everyone"}
        help_texts = {"shared": "Each member sees their own records in it."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self._add_table_settings(self.instance)

    def _add_table_settings(self, view: RuleGroup) -> None:
        """The choices for `sort` and `columns` depend on the record type, which is fixed once the view exists."""
        type_info = load_schema().by_id[view.record_type_id]
        labels = {key: field.label for key, field in type_info.fields.items()}
        sort_choices = [
            (f"{prefix}{key}", f"{label}, {direction}")
            for key, label in labels.items()
            for prefix, direction in (("", "ascending"), ("-", "descending"))
        ]
        # The view's columns come first, because the browser submits checkboxes in document order.
        column_choices = [
            (key, labels[key]) for key in dict.fromkeys([*view.columns, *labels]) if key in labels
        ]
        self.fields["type"].disabled = True
        self.fields["sort"] = forms.ChoiceField(
            label="Sort by", required=False, choices=[("", "Newest first"), *sort_choices]
        )
        self.fields["columns"] = forms.MultipleChoiceField(
            label="Columns",
            required=False,
            choices=column_choices,
            widget=forms.CheckboxSelectMultiple({"class": "column-choices"}),
            help_text="With none ticked, the table shows its usual columns.",
        )
        self.initial.update(
            type=type_info.key, conditions=view.conditions, sort=view.sort, columns=view.columns
        )
        self.order_fields(self.field_order)

    def describe_input(self, name: str, value: Any) -> str | None:
        if name == "columns":
            labels = dict(self.fields["columns"].choices)  # type: ignore[attr-defined]
            return ", ".join(labels.get(key, key) for key in value)
        if name != "conditions":
            return None
        conditions = parse_conditions(parse_conditions_json(value))
        return describe_conditions(conditions, self.instance.record_type.key, loader=self.loader)

    def clean_conditions(self) -> Any:
        return parse_conditions_json(self.cleaned_data["conditions"])


@admin.register(RuleGroup)
class RuleGroupAdmin(ServiceModelAdmin):
    url_prefix = ""
    title = "Saved views"
    object_name = "view"
    intro = "Named filters. Each is a tab above its table, and an agent's conditions can start from one."
    empty_state = EmptyState(
        "No saved views yet.", "Add one here, or filter a table and choose Save view.", "filter_list"
    )
    delete_warning = "The records stay, and so do agents that started from a view."
    show_in_palette = True
    form = RuleGroupForm
    filterset_class = RuleGroupFilter
    list_display = [
        build_column("View", "name", ordering=Lower("name")),
        "display_type",
        "display_filter",
        "display_author",
        "display_shared",
    ]
    search_fields = ["name", "record_type__name"]
    ordering = ["record_type", "name"]
    actions = ["share_selected", "unshare_selected", "delete_selected"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("views/", self.changelist_view, "changelist"),
            self.build_path("views/new/", self.add_view, "add"),
            self.build_path("views/<int:pk>/", self.change_view, "change"),
            self.build_path("views/<int:pk>/delete/", self.delete_view, "delete"),
            self.build_path("tables/<slug:type_key>/views/", self.save_table_query, "save", post_only=True),
            self.build_path("rules/fields/", rule_builder.list_rule_fields, "fields"),
            self.build_path("rules/preview/", rule_builder.preview_rules, "preview"),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[RuleGroup]:
        return super().get_queryset(request).select_related("record_type", "made_by")

    def get_visible_object(self, request: AdminRequest, **lookup: Any) -> RuleGroup:
        view = super().get_visible_object(request, **lookup)
        self.load_page_data(request, [view])
        return view

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        loader = RecordLoader(request.user)
        for view in objects:
            conditions = parse_conditions(view.conditions)
            view.description = describe_conditions(conditions, view.record_type.key, loader=loader)

    def has_write_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return obj.is_editable_by(request.user) if obj else request.user.can_build

    def get_readonly_fields(self, request: AdminRequest, obj: Any = None) -> list[str]:
        if obj is None or self.has_change_permission(request, obj):
            return []
        return ["display_type", "display_filter", "display_author"]

    def get_form(self, request: AdminRequest, obj: Any = None, **kwargs: Any) -> Any:
        # Django creates the class anew on each call.
        form_class = super().get_form(request, obj, **kwargs)
        form_class.loader = RecordLoader(request.user)
        return form_class

    def save_model(self, request: AdminRequest, obj: RuleGroup, form: Any, change: bool) -> RuleGroup:
        settings = dict(form.cleaned_data)
        type_key = settings.pop("type")
        return save_view(type_key=type_key, member=request.user, view=obj if change else None, **settings)

    def response_change(self, request: AdminRequest, obj: RuleGroup) -> HttpResponse:
        response = super().response_change(request, obj)
        return redirect(get_view_url(obj, obj.record_type.key)) if "from_table" in request.GET else response

    def delete_model(self, request: AdminRequest, obj: RuleGroup) -> None:
        delete_view(view=obj, member=request.user)

    def delete_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        type_key = self.get_visible_object(request, **lookup).record_type.key
        response = super().delete_view(request, **lookup)
        return redirect("admin:crm_record_table", type_key) if "from_table" in request.POST else response

    def save_table_query(self, request: AdminRequest, type_key: str) -> HttpResponse:
        """Save the table's query as a new view."""
        query = TableQuery.from_request(request, type_key)
        view = save_view(
            type_key=type_key,
            member=request.user,
            name=json_codec.sanitize_value(request.POST.get("name", "")).strip(),
            shared="shared" in request.POST,
            **query.get_view_settings(),
        )
        messages.success(request, f"Saved the view “{view}”.")
        return redirect(get_view_url(view, type_key))

    @admin.action(description="Share with everyone", permissions=["change"])
    def share_selected(self, request: AdminRequest, queryset: QuerySet[RuleGroup]) -> None:
        self._set_shared(request, queryset, shared=True)

    @admin.action(description="Make private", permissions=["change"])
    def unshare_selected(self, request: AdminRequest, queryset: QuerySet[RuleGroup]) -> None:
        self._set_shared(request, queryset, shared=False)

    def _set_shared(self, request: AdminRequest, queryset: QuerySet[RuleGroup], *, shared: bool) -> None:
        def update_view(view: RuleGroup) -> None:
            save_view(type_key=view.record_type.key, member=request.user, view=view, shared=shared)

        self.apply_to_each(request, queryset, update_view, participle="shared" if shared else "made private")

    @admin.display(description="Table", ordering="record_type__name")
    def display_type(self, view: RuleGroup) -> str:
        return format_html('<a href="{}">{}</a>', get_view_url(view, view.record_type.key), view.record_type)

    @admin.display(description="Filter")
    def display_filter(self, view: Any) -> str:
        parts = filter(None, [view.description, view.text and f"Search for “{view.text}”"])
        return Truncator(" · ".join(parts) or "All records").chars(MAX_DESCRIPTION_LENGTH)

    @admin.display(description="Saved by", ordering="made_by__username")
    def display_author(self, view: RuleGroup) -> str:
        return str(view.made_by)

    @admin.display(description="Visible to", ordering="shared")
    def display_shared(self, view: RuleGroup) -> str:
        return "Everyone" if view.shared else "Only you"
