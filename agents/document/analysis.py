"""Static analysis of a document, for the field-in-use check, exports, the flood brake and queue selection."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from agents.document import steps as types
from agents.document.field_references import iter_field_usages, resolve_used_fields
from agents.document.scopes import DocumentNode, FieldKey, iter_document_nodes
from agents.document.triggers import BaseTrigger
from crm.records.schema import RecordSchema, load_schema
from crm.rules.tree import Group


class DocumentAnalysis:
    """`step_types`, `has_external_effects` and `needs_slow_queue` need no database; the rest load the schema lazily."""

    def __init__(
        self, triggers: Sequence[BaseTrigger], steps: Sequence[types.BaseStep], exit_when: Group | None
    ) -> None:
        self._exit_when = exit_when
        self._triggers = triggers
        self._steps = steps
        all_steps = [step for _, step in types.walk_steps(steps)]
        self.step_types = frozenset(step.type for step in all_steps)
        self.has_external_effects = any(
            step.has_external_effects or (step.type == "approval" and step.needs_slow_queue)
            for step in all_steps
        )
        self.needs_slow_queue = any(step.needs_slow_queue for step in all_steps)

    @cached_property
    def schema(self) -> RecordSchema:
        return load_schema()

    @cached_property
    def nodes(self) -> list[DocumentNode]:
        return list(iter_document_nodes(self._triggers, self._steps, self.schema, exit_when=self._exit_when))

    @cached_property
    def read_fields(self) -> frozenset[FieldKey]:
        """(record type, field) pairs. What a code step reads or writes cannot be known."""
        return frozenset(self._iter_fields(is_write=False))

    @cached_property
    def written_fields(self) -> frozenset[FieldKey]:
        assign_nodes = [node for node in self.nodes if isinstance(node.model, types.AssignStep)]
        owner_fields = [(type_key, "owner") for node in assign_nodes for type_key in node.record_type.types]
        return frozenset([*self._iter_fields(is_write=True), *owner_fields])

    @cached_property
    def record_types(self) -> frozenset[str]:
        return frozenset(type_key for node in self.nodes for type_key in node.record_type.types)

    def _iter_fields(self, *, is_write: bool) -> Iterator[FieldKey]:
        for node in self.nodes:
            for usage in iter_field_usages(node, self.schema):
                if usage.is_write == is_write:
                    yield from resolve_used_fields(usage, node, self.schema)
