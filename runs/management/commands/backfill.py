from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import timezone

from agents.models import Agent
from common.errors import format_error
from runs.management.base import get_by_slug
from runs.triggers.backfill import BackfillPlan, start_backfill


class Command(BaseCommand):
    help = (
        "Run the past slots of an agent's schedules, oldest first. Slots that have had a run are left alone."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent", help="the agent's slug")
        parser.add_argument(
            "--since", required=True, help="the first day or time, as 2027-01-04 or 2027-01-04T09:00"
        )
        parser.add_argument("--until", help="the end of the period, not included; now, unless given")
        parser.add_argument(
            "--force", action="store_true", help="also run slots older than run retention, which may have run"
        )
        parser.add_argument("--dry-run", action="store_true", help="count the slots and queue nothing")

    def handle(
        self, *, agent: str, since: str, until: str | None, dry_run: bool, force: bool, **_: Any
    ) -> None:
        target_agent = get_by_slug(Agent.objects.all(), agent)
        try:
            plans = start_backfill(
                agent=target_agent, since=since, until=until, now=timezone.now(), force=force, dry_run=dry_run
            )
        except ValidationError as error:
            raise CommandError(format_error(error)) from None
        for plan in plans:
            self.stdout.write(_format_result(plan, "Would queue" if dry_run else "Queued"))


def _format_result(plan: BackfillPlan, verb: str) -> str:
    if slot_count := len(plan.new_slots) + plan.existing_count:
        new_count = len(plan.new_slots)
        return f"{verb} {new_count:,} of {slot_count:,} slots; {plan.existing_count:,} had a run already."
    return "The schedule has no slots in that period."
