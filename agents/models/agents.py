from typing import Self

from django.db import models

from common.db.fields import JsonTextField
from common.db.primary_keys import FastPrimaryKeyMixin
from crm.workspace.models import Member


class AgentQuerySet(models.QuerySet["Agent"]):
    def visible_to(self, member: Member) -> Self:
        """Every active member can read agent configuration. Access to run data is checked separately."""
        return self if member.is_active else self.none()

    def with_next_run(self) -> Self:
        scheduled_triggers = Trigger.objects.filter(agent=models.OuterRef("pk"), next_fire_at__isnull=False)
        return self.annotate(
            next_run_at=models.Subquery(
                scheduled_triggers.order_by("next_fire_at").values("next_fire_at")[:1]
            )
        )


class Agent(FastPrimaryKeyMixin, models.Model):
    slug = models.SlugField(max_length=100, unique=True)
    name = models.CharField(max_length=200)
    enabled = models.BooleanField(default=False)
    # Why Nightdesk itself switched the agent off.
    paused_because = models.TextField(blank=True)
    run_as = models.ForeignKey(Member, models.PROTECT, related_name="agents")
    version = models.ForeignKey("Version", models.SET_NULL, null=True, related_name="+")
    made_by = models.ForeignKey(Member, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField()

    objects = AgentQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def is_managed_by(self, member: Member) -> bool:
        """Whether `member` may edit it without being in `editors`. See `agents.editors.can_edit_agent`."""
        return member.can_build and (member.is_admin or member.pk == self.run_as_id)


class Version(models.Model):
    """An immutable snapshot of an agent's document, without `enabled`."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="versions")
    number = models.PositiveIntegerField()
    document = JsonTextField()
    saved_by = models.ForeignKey(Member, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "number"], name="one_version_per_number")]


class Trigger(models.Model):
    """An index of the current version's triggers. The document is authoritative."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="triggers")
    # The trigger's id in the document.
    key = models.CharField(max_length=64)
    kind = models.CharField(max_length=20)
    # Set while both the agent and the trigger are on.
    live_since = models.DateTimeField(null=True)
    # The highest delivery or change id when the trigger went live. Only events with a higher id fire it.
    # Ids give this order because timestamps do not when the wall clock steps back.
    after_event_id = models.BigIntegerField(default=0)
    record_type = models.CharField(max_length=50, blank=True)
    webhook_id = models.BigIntegerField(null=True)
    next_fire_at = models.DateTimeField(null=True, db_index=True)
    # The schedule and zone that `next_fire_at` was computed from. It is recomputed only when they change.
    timing = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "key"], name="one_trigger_per_key")]
