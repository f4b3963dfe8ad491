"""The `space` option: the space of each new record whose row names none."""

from django.core.exceptions import ValidationError

from common.errors import assign_errors_to_field
from crm.imports.options import NO_SPACE
from crm.records.normalization import ValueNormalizer, build_value_error
from crm.records.schema import BUILTIN_COLUMNS
from crm.records.spaces import get_default_space
from crm.workspace.cache import get_workspace_cache
from crm.workspace.models import Member, Space


def resolve_space(option: str, member: Member) -> Space | None:
    """Return the space whose key or name is `option`, or the default of `member` if `option` is empty."""
    if not option.strip():
        return get_default_space(member)
    spaces = get_workspace_cache().space_by_key
    if option == NO_SPACE and NO_SPACE not in spaces:
        return None
    with assign_errors_to_field("space"):
        space = spaces[ValueNormalizer().normalize_value(BUILTIN_COLUMNS["space"], option)]
    if not member.can_access_space(space.pk):
        raise ValidationError({"space": build_value_error(option, "is not a space that you can use.")})
    return space


def get_space_choices(member: Member) -> dict[str, str]:
    """Return the label of each `space` value that `member` may choose."""
    return {NO_SPACE: "No space: visible to everyone"} | get_workspace_cache().get_space_names(member)
