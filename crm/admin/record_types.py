"""Record types and their fields, for admins."""

from collections.abc import Sequence
from typing import Any

import django_filters
from django import forms
from django.contrib import admin, messages
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce, Lower
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, reverse
from django.utils.html import format_html

from crm.admin.rollup_inputs import build_rollup_inputs, format_rollup_inputs, parse_rollup_inputs
from crm.admin.table_query import get_type_or_404
from crm.models import Field, FieldType, Record, RecordType
from crm.records.builtin import BUILTIN_TYPES
from crm.records.schema import load_schema
from crm.rollups.definitions import DEFINITION_KEYS
from crm.services.fields import SELECT_TYPES, check_label_available, delete_field, generate_key, save_field
from crm.services.record_types import create_type, delete_type, update_type
from crm.services.rollup_fields import describe_rollup
from crm.workspace.admin.base import AdminRequest, get_post_data, render_page
from crm.workspace.admin.columns import build_column, render_code
from crm.workspace.admin.edit_session import EditSession
from crm.workspace.admin.filters import build_boolean_filter
from crm.workspace.admin.model_admin import ServiceModelAdmin

FIELD_TYPE_LABELS = dict(FieldType.choices) | {
    "boolean": "Yes or no",
    "datetime": "Date and time",
    "select": "One option",
    "multi_select": "Several options",
    "link": "Link to a record",
    "rollup": "Roll-up of linked records",
}


def get_type_choices() -> list[tuple[str, str]]:
    return [(type_info.key, type_info.name) for type_info in load_schema().types.values()]


class RecordTypeFilter(django_filters.FilterSet):
    builtin = build_boolean_filter("Built in", method="filter_builtin")

    def filter_builtin(self, queryset: QuerySet[RecordType], name: str, value: bool) -> QuerySet[RecordType]:
        return (queryset.filter if value else queryset.exclude)(key__in=list(BUILTIN_TYPES))


class RecordTypeForm(forms.ModelForm):
    class Meta:
        model = RecordType
        fields = ["name"]
        help_texts = {"name": "What one record is called, such as Invoice."}

    def clean_name(self) -> str:
        name = self.cleaned_data["name"]
        if name != self.initial.get("name") and any(
            name == type_info.name for type_info in load_schema().types.values()
        ):
            raise forms.ValidationError(f"There is already a record type called {name}.")
        return name


class FieldForm(forms.Form):
    label = forms.CharField(label="Name", max_length=200)
    type = forms.ChoiceField(label="Kind of value", choices=list(FIELD_TYPE_LABELS.items()))
    options = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 5}),
        help_text="One on each line. With none, any is taken.",
    )
    links_to = forms.ChoiceField(required=False, choices=get_type_choices)

    def __init__(self, *args: Any, type_key: str, current_options: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields |= build_rollup_inputs(type_key)
        if not current_options:
            return
        self.fields["rename_options"] = forms.ChoiceField(
            label="Rename an option",
            required=False,
            choices=[("", "None"), *((option, option) for option in current_options)],
            help_text="Records, their history, agents and saved views get the new name.",
        )
        self.fields["new_option_name"] = forms.CharField(label="New name", required=False, max_length=200)

    def clean(self) -> None:
        if self.cleaned_data.get("new_option_name") and self.cleaned_data.get("rename_options") == "":
            self.add_error("rename_options", "Choose the option to rename.")

    def get_values(self) -> dict[str, Any]:
        """Return the cleaned data, without the inputs that are hidden for the selected field type."""
        data = self.cleaned_data
        options = data["options"].splitlines() if data["type"] in SELECT_TYPES else []
        old_name = data.get("rename_options")
        renames = {old_name: data["new_option_name"]} if old_name and options else {}
        rollup = parse_rollup_inputs(data) if data["type"] == "rollup" else dict.fromkeys(DEFINITION_KEYS)
        return (
            data
            | rollup
            | {
                "options": options,
                "rename_options": renames,
                "links_to": data["links_to"] if data["type"] == "link" else None,
            }
        )


def _build_count_subquery(queryset: QuerySet[Any], foreign_key: str) -> Coalesce:
    """Count the rows whose `foreign_key` is the outer row. Joining two relations would multiply their rows."""
    rows = queryset.filter(**{foreign_key: OuterRef("pk")}).order_by().values(foreign_key)
    return Coalesce(Subquery(rows.annotate(count=Count("pk")).values("count")), 0)


@admin.register(RecordType)
class RecordTypeAdmin(ServiceModelAdmin):
    url_prefix = "record-types"
    object_path = "<slug:key>"
    title = "Record types"
    object_name = "record type"
    intro = "Each type has its own fields and its own table."
    delete_warning = "Its fields and saved views go too. A type that has records, or that an agent uses, cannot be deleted."
    admin_only = True
    form = RecordTypeForm
    filterset_class = RecordTypeFilter
    list_display = [
        build_column("Type", "name", ordering=Lower("name")),
        build_column("Key", "key", render_code, ordering="key"),
        build_column("Fields", "field_count", ordering="field_count"),
        "display_record_count",
    ]
    search_fields = ["name", "key"]
    ordering = ["pk"]

    def get_urls(self) -> list[URLPattern]:
        field_route = "<slug:key>/fields/<slug:field_key>"
        return [
            self.build_path("", self.changelist_view, "changelist"),
            self.build_path("new/", self.add_view, "add"),
            self.build_path("<slug:key>/fields/", self.change_view, "change"),
            self.build_path("<slug:key>/delete/", self.delete_view, "delete"),
            self.build_path("<slug:key>/new-field/", self.field_form_view, "field_add"),
            self.build_path(f"{field_route}/", self.field_form_view, "field_edit"),
            self.build_path(f"{field_route}/delete/", self.field_delete_view, "field_delete"),
        ]

    def get_queryset(self, request: AdminRequest) -> QuerySet[RecordType]:
        counts = {
            "field_count": _build_count_subquery(Field.objects.all(), "record_type"),
            "record_count": _build_count_subquery(Record.objects.all(), "type"),
        }
        return super().get_queryset(request).annotate(**counts)

    def save_model(self, request: AdminRequest, obj: RecordType, form: Any, change: bool) -> RecordType:
        key = generate_key(obj.name, load_schema().types)
        return create_type(name=obj.name, key=key, member=request.user)

    def response_add(self, request: AdminRequest, obj: RecordType) -> HttpResponse:
        messages.success(request, f"Created {obj}. Now add its fields.")
        return redirect(self.get_object_url(obj))

    def delete_model(self, request: AdminRequest, obj: RecordType) -> None:
        delete_type(type_key=obj.key, member=request.user)

    def change_view(self, request: AdminRequest, **lookup: Any) -> HttpResponse:
        """List the type's fields. A POST renames the type."""
        key = lookup["key"]
        type_info = get_type_or_404(key)

        def build_form(data: Any) -> RecordTypeForm:
            return RecordTypeForm(data, initial={"name": get_type_or_404(key).name})

        def save_form(form: RecordTypeForm) -> RecordType:
            return update_type(type_key=key, name=form.cleaned_data["name"], member=request.user)

        session = EditSession(get_post_data(request), row=RecordType(pk=type_info.id), build_form=build_form)
        if session.save_atomically(save_form):
            return redirect(self.get_url("change", key))
        types = load_schema().types
        context = {
            "title": type_info.name,
            "breadcrumbs": self.get_breadcrumbs(),
            "type_info": type_info,
            "rows": [
                (
                    field,
                    FIELD_TYPE_LABELS[field.declared_type],
                    types.get(field.links_to or ""),
                    describe_rollup(field.rollup),
                )
                for field in type_info.own_fields.values()
            ],
            "form": session.form,
            "is_builtin": key in BUILTIN_TYPES,
        }
        return render_page(request, "crm/type.html", context)

    def field_form_view(self, request: AdminRequest, key: str, field_key: str = "") -> HttpResponse:
        type_info = get_type_or_404(key)
        field = type_info.own_fields.get(field_key)

        def build_form(data: Any) -> FieldForm:
            if not field_key:
                return FieldForm(data, type_key=key)
            if not (current := get_type_or_404(key).own_fields.get(field_key)):
                raise Field.DoesNotExist
            initial = vars(current) | {"options": "\n".join(current.options), "type": current.declared_type}
            initial |= format_rollup_inputs(current.rollup.to_definition()) if current.rollup else {}
            return FieldForm(data, type_key=key, initial=initial, current_options=current.options)

        def save_form(form: FieldForm) -> Field:
            values = form.get_values() | {"key": field_key}
            check_label_available(key, values)
            return save_field(type_key=key, values=values, member=request.user)

        type_url = self.get_url("change", key)
        session = EditSession(get_post_data(request), row=RecordType(pk=type_info.id), build_form=build_form)
        if saved_field := session.save_atomically(save_form):
            messages.success(request, f"Saved the field {saved_field}.")
            return redirect(type_url)
        context = {
            "title": f"Edit {field.label}" if field else "New field",
            "breadcrumbs": [*self.get_breadcrumbs(), (type_info.name, type_url)],
            "original": Field.objects.filter(record_type=type_info.id, key=field_key).first(),
            "form": session.form,
        }
        return render_page(request, "crm/field_form.html", context)

    def field_delete_view(self, request: AdminRequest, key: str, field_key: str) -> HttpResponse:
        if request.method != "POST":
            field = Field.objects.get(record_type__key=key, key=field_key)
            text = f"Its value is erased from every {field.record_type} record. This cannot be undone."
            return self.render_confirmation(request, [field], label="Delete", text=text, danger=True)
        delete_field(type_key=key, field_key=field_key, member=request.user)
        messages.success(request, "Deleted the field and its values.")
        return redirect(self.get_url("change", key))

    @admin.display(description="Records", ordering="record_count")
    def display_record_count(self, record_type: Any) -> str:
        table_url = reverse("admin:crm_record_table", args=[record_type.key])
        return format_html('<a href="{}">{}</a>', table_url, f"{record_type.record_count:,}")
