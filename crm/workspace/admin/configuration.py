"""The base classes of the workspace's settings."""

from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import admin
from django.db.models import QuerySet

from crm.workspace.admin.base import AdminRequest
from crm.workspace.admin.model_admin import ServiceModelAdmin
from crm.workspace.models import Member


class ConfigurationAdmin(ServiceModelAdmin):
    """For a model whose services take `row_id` and `actor`."""

    save_service: Callable[..., Any]
    delete_service: Callable[..., None]
    admin_only = True
    show_in_palette = True
    search_fields = ["name"]
    ordering = ["name"]

    def save_model(self, request: AdminRequest, obj: Any, form: Any, change: bool) -> Any:
        return self.save_service(values=form.cleaned_data, actor=request.user, row_id=obj.pk)

    def delete_model(self, request: AdminRequest, obj: Any) -> None:
        self.delete_service(row_id=obj.pk, actor=request.user)


class SharedResourceAdmin(ConfigurationAdmin):
    """For an `AccessListModel`."""

    def get_queryset(self, request: AdminRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("shared_with")

    def get_listed_members(self, resource: Any) -> Iterable[Member]:
        """Return the members that the sharing column names after the admins."""
        return resource.shared_with.all()

    @admin.display(description="Who may use it", ordering="shared_with_all")
    def display_sharing(self, resource: Any) -> str:
        if resource.shared_with_all:
            return "Every member"
        return ", ".join(["Admins", *map(str, self.get_listed_members(resource))])


class OwnedResourceAdmin(SharedResourceAdmin):
    """For a shared resource that members create too. Its model has `is_editable_by`."""

    admin_only = False
    # What a member sees who may use the resource but not change it.
    summary_fields: list[str]

    def has_write_permission(self, request: AdminRequest, obj: Any = None) -> bool:
        return request.user.can_build and (obj is None or obj.is_editable_by(request.user))

    def get_readonly_fields(self, request: AdminRequest, obj: Any = None) -> list[str]:
        return [] if self.has_write_permission(request, obj) else self.summary_fields

    def load_page_data(self, request: AdminRequest, objects: list[Any]) -> None:
        for resource in objects:
            resource.is_editable = resource.is_editable_by(request.user)
