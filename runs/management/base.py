"""Argument parsing for the run commands, and the base class of `replay_deliveries` and `replay_runs`."""

from abc import ABC, abstractmethod
from argparse import ArgumentParser
from datetime import UTC, datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db.models import QuerySet
from django.utils import timezone
from tqdm import tqdm

from agents.models import Agent
from runs.services.replay import ReplayOperation
from webhooks.models import Webhook


def parse_timestamp(text: str) -> datetime:
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


class ReplayCommand(BaseCommand, ABC):
    unit: str
    statuses: list[str]
    time_field: str

    @abstractmethod
    def build_queryset(
        self, webhook: Webhook | None, agent: Agent | None, status: str | None
    ) -> QuerySet[Any]: ...

    @abstractmethod
    def replay_queryset(
        self, queryset: QuerySet[Any], replay: ReplayOperation, agent: Agent | None
    ) -> None: ...

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("ids", nargs="*", type=int)
        parser.add_argument("--webhook", metavar="SLUG")
        parser.add_argument("--agent", metavar="SLUG")
        parser.add_argument("--status", choices=self.statuses)
        parser.add_argument("--since", type=parse_timestamp, help="ISO 8601; UTC unless it has an offset")
        parser.add_argument("--until", type=parse_timestamp, help="up to, and not including, this time")
        parser.add_argument("--include-succeeded", action="store_true", help="also what has succeeded")
        parser.add_argument("--dry-run", action="store_true", help="count, and start nothing")

    def handle(self, *, ids: list[int], **options: Any) -> None:
        if not (ids or any(options[name] for name in ("webhook", "agent", "status", "since", "until"))):
            raise CommandError("Say what to replay: ids, --webhook, --agent, --status, --since or --until.")
        agent = get_by_slug(Agent.objects.all(), options["agent"])
        queryset = self.build_queryset(
            get_by_slug(Webhook.objects.all(), options["webhook"]), agent, options["status"]
        )
        if missing_ids := set(ids) - set(
            queryset.model.objects.filter(pk__in=ids).values_list("pk", flat=True)
        ):
            raise CommandError(f"There is no {self.unit} {min(missing_ids)}.")
        lookups = {
            "pk__in": ids,
            f"{self.time_field}__gte": options["since"],
            f"{self.time_field}__lt": options["until"],
        }
        queryset = queryset.filter(**{lookup: value for lookup, value in lookups.items() if value})
        # A single id is replayed regardless of its status, as with the Replay button.
        include_succeeded = options["include_succeeded"] or len(ids) == 1
        replay = ReplayOperation(
            None, timezone.now(), include_succeeded=include_succeeded, dry_run=options["dry_run"]
        )
        with tqdm(total=queryset.count(), unit=self.unit, disable=not options["verbosity"]) as progress_bar:
            replay.on_progress = progress_bar.update
            self.replay_queryset(queryset, replay, agent)
        self.stdout.write(replay.message)


def get_by_slug(queryset: QuerySet[Any], slug: str | None) -> Any:
    if slug is None:
        return None
    if (instance := queryset.filter(slug=slug).first()) is None:
        raise CommandError(f"There is no {queryset.model._meta.verbose_name} “{slug}”.")
    return instance
