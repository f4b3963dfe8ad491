"""Record and member proxies for placeholders and rules: mappings that resolve links with one member's access."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache, cached_property
from itertools import batched
from typing import Any

from common.urls import build_absolute_url
from crm.models import Record
from crm.records.change_times import TimedRecordData
from crm.records.normalization import MAX_ID
from crm.records.schema import RecordSchema, load_schema
from crm.records.serialization import RecordData, serialize_record
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member

CHUNK_SIZE = 5000


class RecordLoader:
    """Loads and caches records; create a new loader after a write. `member=None` disables access checks."""

    def __init__(self, member: Member | None) -> None:
        self.member = member
        self.get_workspace = cache(get_workspace_cache)
        self._proxies: dict[int, RecordProxy | None] = {}
        # Proxies whose links are unresolved. They are resolved in bulk to avoid a query per row.
        self._unresolved_proxies: list[RecordProxy] = []

    @cached_property
    def schema(self) -> RecordSchema:
        return load_schema()

    def load_records(self, ids: Iterable[int]) -> dict[int, RecordProxy]:
        """Return proxies of the existing, visible records, in the order of `ids`."""
        ids = list(ids)
        missing_ids = list({pk for pk in ids if pk not in self._proxies and 0 < pk <= MAX_ID})
        self._proxies |= dict.fromkeys(missing_ids)
        for chunk in batched(missing_ids, CHUNK_SIZE):
            self._proxies |= {
                record_data["id"]: self.create_proxy(record_data)
                for record_data in self._fetch_records(list(chunk))
            }
        return {pk: proxy for pk in ids if (proxy := self._proxies.get(pk)) is not None}

    def create_proxy(self, record_data: RecordData) -> RecordProxy:
        proxy = RecordProxy(record_data, self)
        self._unresolved_proxies.append(proxy)
        return proxy

    def create_proxies(self, records: Iterable[Record]) -> list[RecordProxy]:
        """Return proxies of `records`. The caller must have checked their visibility."""
        return [self.create_proxy(self._serialize_record(record)) for record in records]

    def remove_hidden_links(self, serialized_records: Iterable[RecordData]) -> list[RecordData]:
        """Return `serialized_records` without links to hidden or deleted records."""
        return [proxy.to_json() for proxy in list(map(self.create_proxy, serialized_records))]

    def get_member_proxy(self, username: str | None) -> MemberProxy | None:
        member = self.get_workspace().by_username.get(username) if username else None
        return MemberProxy(member, self) if member else None

    def resolve_link(self, record_id: int) -> RecordProxy | None:
        if record_id not in self._proxies:
            proxies = self._unresolved_proxies
            self._unresolved_proxies = []
            self.load_records([record_id, *(pk for proxy in proxies for pk in proxy.get_link_ids().values())])
        return self._proxies.get(record_id)

    def _fetch_records(self, ids: list[int]) -> list[RecordData]:
        records = Record.objects.filter(pk__in=ids).defer("comparable")
        return [
            self._serialize_record(record) for record in records if self._can_access_space(record.space_id)
        ]

    def _can_access_space(self, space_id: int | None) -> bool:
        return self.member is None or self.member.can_access_space(space_id)

    def _serialize_record(self, record: Record) -> RecordData:
        record_data = serialize_record(record, self.schema.by_id[record.type_id].key, self.get_workspace)
        return TimedRecordData(record_data, record.change_times)


class EntityProxy(Mapping[str, Any]):
    """A mapping that compares by `identity`, because comparing contents would recurse through cyclic links."""

    identity: Any

    def to_json(self) -> Any:
        return self.identity

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EntityProxy) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.identity}>"


class RecordProxy(EntityProxy):
    def __init__(self, record_data: RecordData, loader: RecordLoader) -> None:
        self.identity = record_data["id"]
        self._record_data = record_data
        self._loader = loader
        self._set_type(record_data["type"], loader)

    def _set_type(self, type_key: str, loader: RecordLoader) -> None:
        # A change can outlive its record's type.
        type_info = loader.schema.types.get(type_key)
        self.fields = type_info.fields if type_info else {}
        self._link_keys = type_info.link_keys if type_info else ()

    def __getitem__(self, key: str) -> Any:
        field = self.fields.get(key)
        value = self._record_data.get(key)
        if field is None:
            if key.endswith("_id") and key[:-3] in self._link_keys:
                return getattr(self[key[:-3]], "identity", None)
            if key == "url":
                return build_absolute_url("admin:crm_record_change", self.identity)
            return self._record_data[key]
        if value is not None and field.type == "link":
            return self._loader.resolve_link(value) if isinstance(value, int) else None
        # An old change may hold a value from before the field was recreated with another type.
        return (
            self._loader.get_member_proxy(value)
            if field.type == "member" and isinstance(value, str)
            else value
        )

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(["type", *self.fields, *(f"{key}_id" for key in self._link_keys)]))

    def __str__(self) -> str:
        return (
            self._record_data.get("name") or self._record_data.get("external_id") or f"Record {self.identity}"
        )

    def get_link_ids(self) -> dict[str, int]:
        """Return the stored link ids by field key, including those of hidden records."""
        return {key: pk for key in self._link_keys if isinstance(pk := self._record_data.get(key), int)}

    def replace_values(self, values: Mapping[str, Any]) -> RecordProxy:
        """Return a proxy that gives `values` for their keys, and otherwise reads as this one."""
        return _OverriddenRecordProxy(self._record_data, self._loader, values)

    def get_change_time(self, key: str) -> datetime:
        """Return when the field `key` last changed, or else when the record was created."""
        record_data = self._record_data
        if not isinstance(record_data, TimedRecordData):
            # A step's output has no change times.
            stored_record = self._loader.load_records([self.identity]).get(self.identity)
            record_data = stored_record._record_data if stored_record else record_data
        # Of a deleted record, only the time of its last update is known.
        if key == "updated_at" or not isinstance(record_data, TimedRecordData):
            return datetime.fromisoformat(self["updated_at"])
        if time_key := (record_data.change_times or {}).get(key):
            return datetime.fromisoformat(time_key).replace(tzinfo=UTC)
        return datetime.fromisoformat(record_data["created_at"])

    def to_json(self) -> RecordData:
        hidden_keys = [key for key in self.get_link_ids() if self[key] is None]
        return {key: value for key, value in self._record_data.items() if key not in hidden_keys}


class _OverriddenRecordProxy(RecordProxy):
    def __init__(self, record_data: RecordData, loader: RecordLoader, overrides: Mapping[str, Any]) -> None:
        super().__init__(record_data, loader)
        self._overrides = overrides

    def __getitem__(self, key: str) -> Any:
        return self._overrides[key] if key in self._overrides else super().__getitem__(key)

    def replace_values(self, values: Mapping[str, Any]) -> RecordProxy:
        return super().replace_values({**self._overrides, **values})


class MemberProxy(EntityProxy):
    KEYS = ("username", "name", "email", "manager", "role")

    def __init__(self, member: Member, loader: RecordLoader) -> None:
        self.identity = member.username
        self.member = member
        self._loader = loader

    def __getitem__(self, key: str) -> Any:
        if key not in self.KEYS:
            raise KeyError(key)
        if key != "manager":
            return getattr(self.member, key) or None
        manager = self._loader.get_workspace().members.get(self.member.manager_id or 0)
        return MemberProxy(manager, self._loader) if manager else None

    def __iter__(self) -> Iterator[str]:
        return iter(self.KEYS)

    def __str__(self) -> str:
        return str(self.member)


def serialize_proxies(value: Any) -> Any:
    """Return `value` with every nested proxy replaced by its JSON value."""
    if isinstance(value, dict):
        return {key: serialize_proxies(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [serialize_proxies(item) for item in value]
    # `isinstance` with an abstract base class costs several times more.
    return value.to_json() if EntityProxy in type(value).__mro__ else value
