"""The fields, options and members that an import adds before its first row."""

from datetime import datetime

from crm.imports.linked import EMAIL_PATTERN
from crm.imports.options import ImportOptions
from crm.imports.plan import ImportPlan
from crm.records.normalization import ValueNormalizer
from crm.records.schema import TypeInfo
from crm.services.fields import save_field
from crm.workspace.models import Member
from crm.workspace.services.members import generate_username, save_member


def apply_schema_changes(
    plan: ImportPlan, type_info: TypeInfo, options: ImportOptions, member: Member, now: datetime
) -> None:
    for column in plan.columns:
        if column.is_new:
            field_values = {"key": column.key, "label": column.label, "type": column.type}
            save_field(type_key=type_info.key, values=field_values, member=member)
        if options.add_options and column.new_options:
            extended_options = [*type_info.fields[column.key].options, *column.new_options]
            save_field(
                type_key=type_info.key, values={"key": column.key, "options": extended_options}, member=member
            )
        if options.add_owners:
            _add_members(column.new_members, member, now)


def _add_members(texts: list[str], acting_member: Member, now: datetime) -> None:
    """The new members have no password, so they need an invitation or single sign-on."""
    normalizer = ValueNormalizer()
    for text in [text for text in texts if not normalizer.find_usernames(text)]:
        field_name = "email" if EMAIL_PATTERN.fullmatch(text) else "name"
        save_member(
            values={"username": generate_username(text), field_name: text}, actor=acting_member, now=now
        )
