"""Finding and writing records."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, ValidationInfo, field_validator

from agents.document.fields import FieldKind, document_field
from agents.document.steps.base import BaseStep
from agents.document.value_types import MEMBER_TYPE, RecordValueType, ValueType
from crm.rules.tree import Group

MAX_FIND_RESULTS = 10_000


def _declare_record_field() -> Any:
    return document_field(FieldKind.RECORD, "Record", default=None, blank="The run's record")


class RecordWriteStep(BaseStep):
    """A step that writes one record and returns it."""

    category = "Records"
    has_short_write = True
    is_record_write = True

    def get_output_type(self, record_type: ValueType) -> ValueType:
        if "created" in self.record_events and isinstance(record_type, RecordValueType):
            return replace(record_type, extra_keys=("created",))
        return record_type


class FindRecordsStep(BaseStep):
    label = "Find records"
    help = "Search a table; sort, group and add up what matches."
    icon = "search"
    category = "Records"
    has_long_queries = True

    type: Literal["find_records"]
    record_type: str = document_field(FieldKind.RECORD_TYPE, "Record type", min_length=1)
    conditions: Group | None = document_field(FieldKind.RECORD_RULES, "Only records that match", default=None)
    sort: str | None = document_field(FieldKind.SORT, "Sort by", default=None, blank="No particular order")
    limit: StrictInt | None = document_field(
        FieldKind.NUMBER, "Take at most", default=None, ge=1, le=MAX_FIND_RESULTS, blank="All of them"
    )
    group_by: str | None = document_field(FieldKind.FIELD, "Group by", default=None, blank="No groups")
    sum: str | None = document_field(FieldKind.FIELD, "Add up", default=None, blank="Nothing")

    def get_output_type(self, record_type: ValueType) -> ValueType:
        result_type = {"count": None, "sum": None, "records": [record_type]}
        return result_type | {"groups": [{"key": None} | result_type]}


class CreateRecordStep(RecordWriteStep):
    label = "Create a record"
    help = "Add a task, a note or any other record."
    icon = "add_box"
    can_batch_write = True
    record_events = ("created",)

    type: Literal["create_record"]
    record_type: str = document_field(FieldKind.RECORD_TYPE, "Record type", min_length=1)
    values: dict[str, Any] = document_field(FieldKind.RECORD_VALUES, "Fields")


class UpdateRecordStep(RecordWriteStep):
    label = "Update a record"
    help = "Change fields of a record."
    icon = "edit"
    record_events = ("updated",)

    type: Literal["update_record"]
    record: str | StrictInt | None = _declare_record_field()
    values: dict[str, Any] = document_field(
        FieldKind.RECORD_VALUES, "Fields", "A field that you add and leave empty is cleared.", min_length=1
    )


class UpsertRecordStep(RecordWriteStep):
    label = "Create or update a record"
    help = "Update the record that matches, or create it if there is none."
    icon = "published_with_changes"
    can_batch_write = True
    record_events = ("created", "updated")

    type: Literal["upsert_record"]
    record_type: str = document_field(FieldKind.RECORD_TYPE, "Record type", min_length=1)
    values: dict[str, Any] = document_field(FieldKind.RECORD_VALUES, "Fields")
    match_on: str = document_field(
        FieldKind.FIELD, "Match on", "The field above that tells whether the record exists."
    )
    on_create: dict[str, Any] = document_field(FieldKind.RECORD_VALUES, "Only for a new record", default={})
    clear_empty: bool = document_field(
        FieldKind.SWITCH,
        "Let empty values clear fields",
        "Otherwise an empty value keeps what the record already has.",
        default=False,
        is_advanced=True,
    )

    on_multiple: Literal["fail", "oldest", "newest"] = document_field(
        FieldKind.CHOICE,
        "If several records match",
        default="fail",
        choices={"fail": "Fail the step", "oldest": "Update the oldest", "newest": "Update the newest"},
        is_advanced=True,
    )

    @field_validator("match_on")
    @classmethod
    def _validate_match_on(cls, key: str, info: ValidationInfo) -> str:
        if key not in info.data.get("values", [key]):
            raise ValueError(f"To match on “{key}”, give it a value among the step's fields.")
        return key


class DeleteRecordStep(RecordWriteStep):
    label = "Delete a record"
    help = "Remove a record."
    icon = "delete"
    record_events = ("deleted",)

    type: Literal["delete_record"]
    record: str | StrictInt | None = _declare_record_field()


class MergeRecordsStep(RecordWriteStep):
    label = "Merge two records"
    help = "Fill a record's empty fields from its duplicate, move the links, and delete the duplicate."
    icon = "merge"
    record_events = ("updated", "deleted")

    type: Literal["merge_records"]
    keep: Annotated[str, Field(min_length=1)] | StrictInt = document_field(FieldKind.RECORD, "Record to keep")
    remove: Annotated[str, Field(min_length=1)] | StrictInt = document_field(
        FieldKind.RECORD, "Duplicate to remove"
    )

    @property
    def record(self) -> str | int:
        """The record that determines the step's record type."""
        return self.keep


class AssignStep(BaseStep):
    label = "Assign in turn"
    help = "Make the next member of a team or a pool the record's owner."
    icon = "group"
    category = "People"
    has_short_write = True
    record_events = ("updated",)
    output_type = MEMBER_TYPE

    type: Literal["assign"]
    team: str | None = document_field(
        FieldKind.TEAM, "Team", "Its current members join the pool.", default=None, blank="No team"
    )
    members: list[Annotated[str, Field(min_length=1)]] = document_field(
        FieldKind.MEMBERS,
        "Pool",
        "Those who are inactive, away or cannot see the record are passed over.",
        default=[],
        validate_default=True,
    )
    fallback: str | None = document_field(
        FieldKind.ASSIGNEE, "If nobody is available", default=None, blank="Fail the step"
    )
    record: str | StrictInt | None = _declare_record_field()

    @field_validator("members", mode="before")
    @classmethod
    def _validate_pool(cls, members: Any, info: ValidationInfo) -> Any:
        if info.data.get("team") and isinstance(members, list):
            # The wizard starts with one blank row.
            return [member for member in members if member not in ("", None)]
        if members == []:
            raise ValueError("Add at least one member, or choose a team.")
        return members
