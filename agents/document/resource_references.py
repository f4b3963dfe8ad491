"""The workspace resources that documents reference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agents.document.agent import AgentDocument
from agents.document.field_references import iter_template_strings
from agents.document.fields import FieldKind
from agents.document.scopes import DocumentNode
from agents.document.shared_values import VARIABLES_ROOT, find_referenced_keys
from agents.document.steps import AiStep, Recipient
from agents.placeholders import list_placeholder_paths
from common.dotted_paths import split_path
from crm.workspace.dependency_index import RESOURCE_KINDS


def collect_resource_names(documents: Iterable[AgentDocument]) -> dict[str, set[str]]:
    """Return names keyed by `ResourceKind.key`, without fields and record types. A name may be a placeholder."""
    names: dict[str, set[str]] = defaultdict(set)
    for document in documents:
        names["member"] |= {document.run_as or "", *document.editors}
        names["variable"] |= find_referenced_keys(document, VARIABLES_ROOT)
        for node in document.analyze_steps().nodes:
            for kind, name in (*_iter_placeholder_references(node), *_iter_field_references(node)):
                names[kind].add(name)
    return names


def list_dynamic_kinds(document: AgentDocument) -> set[str]:
    """Return the kinds of resource that `document` chooses at run time, among all that its member may use."""
    names_by_kind = collect_resource_names([document])
    kinds = {kind for kind, names in names_by_kind.items() if any(map(list_placeholder_paths, names))}
    return kinds | {"channel"} if document.list_tools("notify") else kinds


def uses_default_model(document: AgentDocument) -> bool:
    return any(not step.model for step in document.list_steps(AiStep))


def _iter_placeholder_references(node: DocumentNode) -> Iterator[tuple[str, str]]:
    for _, text in iter_template_strings(node):
        for root, *keys in map(split_path, list_placeholder_paths(text)):
            for kind in RESOURCE_KINDS.values():
                if keys and root == kind.placeholder_root:
                    yield kind.key, keys[0]


def _iter_field_references(node: DocumentNode) -> Iterator[tuple[str, str]]:
    kinds = {field_kind: kind.key for kind in RESOURCE_KINDS.values() for field_kind in kind.field_kinds}
    for _, field_kind, value in node.field_values:
        if field_kind is FieldKind.RECORD_VALUES:
            yield "member", str(value.get("owner", ""))
            yield "space", str(value.get("space", ""))
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Recipient):
                yield item.kind, item.value
            elif item and field_kind in kinds:
                yield kinds[field_kind], item
