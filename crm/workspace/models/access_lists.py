from typing import Any, Self

from django.db import models

from crm.workspace.models.members import Member


class SharedQuerySet(models.QuerySet[Any]):
    def usable_by(self, member: Member) -> Self:
        if member.is_admin:
            return self
        shared_ids = self.model._base_manager.filter(shared_with=member).values("pk")
        return self.filter(
            models.Q(shared_with_all=True) | models.Q(made_by=member) | models.Q(pk__in=shared_ids)
        )

    def visible_to(self, member: Member) -> Self:
        return self.usable_by(member)


class AccessListModel(models.Model):
    """A model with an access list. Its creator and the admins always have access."""

    made_by = models.ForeignKey(Member, models.SET_NULL, null=True, blank=True, related_name="+")
    shared_with = models.ManyToManyField(Member, blank=True, related_name="+")
    shared_with_all = models.BooleanField("every member may use it", default=False)

    objects = SharedQuerySet.as_manager()

    class Meta:
        abstract = True

    def is_usable_by(self, member: Member) -> bool:
        return (
            member.is_admin
            or self.shared_with_all
            or self.made_by_id == member.pk
            or member in self.shared_with.all()
        )
