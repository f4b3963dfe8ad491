"""Startup steps of `serve`: settings validation, process limits and imports."""

import os
import resource
import sys
from contextlib import suppress

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from django.urls import get_resolver

from config.celery import app as celery_app

# The most that macOS allows by default.
_OPEN_FILE_LIMIT = 10_240


def validate_role_settings(role: str | None) -> None:
    if role and settings.NIGHTDESK_EMBEDDED:
        raise CommandError(
            "--only needs CELERY_BROKER_URL: without a broker, tasks do not reach other processes."
        )
    if role and connection.vendor == "sqlite":
        raise CommandError("--only needs a PostgreSQL DATABASE_URL: SQLite is for one server.")


def raise_open_file_limit() -> None:
    """Each waiting HTTP request holds a socket, and the usual soft limit is 1,024."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    new_limit = (
        _OPEN_FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(_OPEN_FILE_LIMIT, hard_limit)
    )
    if 0 <= soft_limit < new_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def tune_thread_switching() -> None:
    """Later threads and child processes inherit both settings."""
    # A thread that returns from a database call waits this long for the GIL while it holds the write lock.
    sys.setswitchinterval(0.001)
    # By default a woken thread preempts the one that woke it, only to wait for the GIL that the other still holds.
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def import_modules() -> None:
    """Load the views and the tasks before forking, so that the processes share them."""
    get_resolver().url_patterns  # noqa: B018
    celery_app.loader.import_default_modules()
    celery_app.finalize()
