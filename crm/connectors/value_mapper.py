"""Converting values between the CRM's ids and local labels, members and records."""

from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import Any

from common import json_codec
from common.db import bulk
from crm.connectors.dates import to_local_date
from crm.connectors.equivalence import is_equivalent
from crm.connectors.errors import CrmRequestRejected
from crm.connectors.models import Connection, Mirror
from crm.connectors.text import get_hostname
from crm.connectors.types import CrmCatalog, FieldMapping, RemoteRecord
from crm.records.sort_keys import casefold_text
from crm.workspace.cache import get_workspace_cache

_RECORD_IDS_BY_KIND_SQL = (
    f"SELECT remote_id, record_id FROM {Mirror._meta.db_table} WHERE connection_id = %s AND kind = %s"
)


def get_usernames_by_user_id(catalog: CrmCatalog) -> dict[str, str]:
    """Match each CRM user to the member with the same email address."""
    members = sorted(
        get_workspace_cache().members.values(), key=lambda member: (member.is_active, -member.pk)
    )
    by_email = {casefold_text(member.email): member.username for member in members if member.email}
    return {
        key: name for key, user in catalog.users.items() if (name := by_email.get(casefold_text(user.email)))
    }


def list_unmatched_users(catalog: CrmCatalog) -> list[str]:
    """Return the email address, or else the name, of each CRM user who matches no member."""
    usernames = get_usernames_by_user_id(catalog)
    return [user.email or user.name for key, user in catalog.users.items() if key not in usernames]


class ValueMapper:
    """Converts the values of one record kind for one connection."""

    def __init__(self, connection: Connection, catalog: CrmCatalog, kind: str) -> None:
        self.connection = connection
        self.catalog = catalog
        self.fields = catalog.get_fields_by_key(kind)
        self.links = {key: field.links_to for key, field in self.fields.items() if field.links_to}
        self.usernames = get_usernames_by_user_id(catalog)
        self.targets: dict[tuple[str, str], int] = {}
        self.zone = catalog.zone
        conversions = [(field.key, field.options, field.is_hostname) for field in self.fields.values()]
        version_inputs = [self.usernames, conversions, catalog.time_zone]
        self.mapping_version = blake2b(json_codec.dumps(version_inputs).encode(), digest_size=8).hexdigest()

    def load_targets(self, remotes: Collection[RemoteRecord]) -> None:
        for key, kind in self.links.items():
            if ids := list({remote.values[key] for remote in remotes if key in remote.values}):
                id_pairs = bulk.fetch_rows(
                    f"{_RECORD_IDS_BY_KIND_SQL} AND remote_id IN ({bulk.build_placeholders(ids)})",
                    [self.connection.pk, kind, *ids],
                )
                self.targets |= {(kind, remote_id): record_id for remote_id, record_id in id_pairs}

    def get_unmirrored_targets(self, remote: RemoteRecord) -> list[tuple[str, str]]:
        link_targets = (
            (kind, remote.values[key]) for key, kind in self.links.items() if key in remote.values
        )
        return [target for target in link_targets if target not in self.targets]

    def is_in_catalog(self, key: str, value: Any) -> bool:
        field = self.fields[key]
        if value is None:
            return True
        if field.type == "member":
            return value in self.catalog.users
        option_ids = value if isinstance(value, list) else [value]
        return not field.options or all(option in field.options for option in option_ids)

    def is_equivalent(self, key: str, sent: Any, stored: Any) -> bool:
        field = self.fields.get(key)
        return is_equivalent(field, sent, stored, self.zone) if field else sent == stored

    def to_local(self, remote: RemoteRecord, keys: Iterable[str]) -> dict[str, Any]:
        """Call `load_targets` first."""
        return {key: self._to_local_value(self.fields[key], remote.values.get(key)) for key in keys}

    def _to_local_value(self, field: FieldMapping, value: Any) -> Any:
        if value is None:
            return None
        if field.links_to:
            return self.targets.get((field.links_to, value))
        if field.type == "member":
            return self.usernames.get(value)
        if field.type == "date":
            return to_local_date(value, self.zone)
        if field.is_hostname:
            return get_hostname(value)
        if field.type == "multi_select":
            return [field.options.get(option, option) for option in value]
        return field.options.get(value, value) if field.options else value

    def to_remote(self, values: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
        """Convert the normalized `values` that have a CRM field, and omit the others."""
        remote_values = {
            key: None if value is None else self._to_remote_value(self.fields[key], value)
            for key, value in values.items()
            if key in self.fields
        }
        if remote_values.get("stage"):
            # Pipelines often have stages of the same name. Prefer the stage in the deal's pipeline.
            pipelines = self.catalog.pipeline_of_stage
            pipeline_id = remote_values.get("pipeline") or pipelines.get(current.get("stage", ""))
            stage_ids = _find_option_ids(self.fields["stage"], values["stage"])
            remote_values["stage"] = min(stage_ids, key=lambda stage: pipelines.get(stage) != pipeline_id)
        return remote_values

    def _to_remote_value(self, field: FieldMapping, value: Any) -> Any:
        crm = self.connection.label
        if field.links_to:
            if mirror := Mirror.objects.filter(connection=self.connection, record_id=value).first():
                return mirror.remote_id
            raise CrmRequestRejected(
                f"The linked {field.links_to} is not in {crm}, so {crm} cannot link to it."
            )
        if field.type == "member":
            if users := [user for user, username in self.usernames.items() if username == value]:
                return users[0]
            raise CrmRequestRejected(f"No user of {crm} has the email address of the member {value}.")
        if field.type == "multi_select":
            return sorted(_find_option_ids(field, label)[0] for label in value)
        return _find_option_ids(field, value)[0] if field.options else value


def _find_option_ids(field: FieldMapping, label: str) -> list[str]:
    """An unlisted `label` is returned unchanged: it may be new, and otherwise the CRM rejects it."""
    return [
        key
        for key, option_label in field.options.items()
        if casefold_text(option_label.strip()) == casefold_text(label)
    ] or [label]
