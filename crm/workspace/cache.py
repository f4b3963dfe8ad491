"""Cached members, spaces and teams, for hot paths. Code that changes one must call `invalidate_cache("members")`."""

from common.db.versioned_cache import cache_by_revision
from crm.workspace.models import Member, Space, Team


class WorkspaceCache:
    def __init__(self) -> None:
        self.members = {member.pk: member for member in Member.objects.prefetch_related("spaces")}
        self.by_username = {member.username: member for member in self.members.values()}
        self.spaces = {space.pk: space for space in Space.objects.all()}
        self.space_by_key = {space.key: space for space in self.spaces.values()}
        self.team_by_key = {team.key: team for team in Team.objects.prefetch_related("members")}
        self.successor_usernames = {
            member.username: self.resolve_successor(member).username
            for member in self.members.values()
            if member.successor_id
        }

    def list_members_by_name(self) -> list[Member]:
        return sorted(self.members.values(), key=lambda member: str(member).casefold())

    def get_space_names(self, member: Member) -> dict[str, str]:
        """Return the names of the spaces that `member` can access, by key."""
        return {space.key: space.name for space in self.spaces.values() if member.can_access_space(space.pk)}

    def find_team(self, key: str) -> Team | None:
        """Return the team that has `key`, or else one that had it before a rename."""
        renamed_teams = (team for team in self.team_by_key.values() if key in team.former_keys)
        return self.team_by_key.get(key) or next(renamed_teams, None)

    def list_team_members(self, team: Team) -> list[Member]:
        """Return the members in id order, which is the order of a rotation."""
        member_ids = {member.pk for member in team.members.all()}
        return [self.members[pk] for pk in sorted(member_ids & self.members.keys())]

    def resolve_successor(self, member: Member) -> Member:
        """Return `member`, or the last successor if `member` was deactivated with a hand-over."""
        # A successor is active when chosen, and reactivation clears `successor`, so there is no cycle.
        while not member.is_active and member.successor_id:
            member = self.members[member.successor_id]
        return member


@cache_by_revision("members")
def get_workspace_cache() -> WorkspaceCache:
    return WorkspaceCache()
