from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.utils import timezone

from common.text import format_count
from config.operations.restored_agents import resume_agents
from crm.workspace.management.base import MemberCommand
from crm.workspace.models import Member


class Command(MemberCommand):
    help = "Switch on the agents that restoring a backup paused. Their unfinished runs continue."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--exclude", action="append", metavar="SLUG", help="leave this agent paused; may be repeated"
        )

    def handle(self, *, member: Member, exclude: list[str] | None, **options: Any) -> None:
        result = resume_agents(member=member, now=timezone.now(), exclude=exclude)
        self.stdout.write(f"Resumed {format_count(len(result.resumed), 'agents')}.")
        if result.errors:
            raise CommandError(
                "\n".join(f"{slug} stays paused. {error}" for slug, error in result.errors.items())
            )
