import os
from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.db import connection

from config.operations.migration_runner import apply_migrations


class Command(createsuperuser.Command):
    help = "Create a member with the admin role."
    requires_migrations_checks = False

    def handle(self, *args: Any, **options: Any) -> None:
        if not connection.introspection.table_names():
            apply_migrations()
        # With --noinput, Django requires the option even though the field may be blank.
        if not options["interactive"] and options["email"] is None:
            options["email"] = os.environ.get("DJANGO_SUPERUSER_EMAIL", "")
        super().handle(*args, **options)
