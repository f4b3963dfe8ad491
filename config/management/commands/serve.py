import os
import signal
import sys
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandParser
from django.db import connection
from django.utils import timezone

from config.operations.backups import finish_restore
from config.operations.installation_lock import acquire_installation_lock
from config.operations.migration_runner import apply_migrations
from config.server import startup, web_server
from config.server.celery_threads import CeleryThreads
from config.server.child_processes import (
    WORKER_PROCESS,
    call_in_child_process,
    exit_immediately,
    wait_for_signal,
)
from config.server.gc_tuning import freeze_gc
from config.wsgi import application
from crm.records.builtin import ensure_builtin_types
from crm.workspace.services.members import ensure_admin
from runs.executor.leases import requeue_runs
from runs.lifecycle import heartbeats
from runs.models import Run, SystemComponent
lazy from config.demo import seed_empty_workspace


class Command(BaseCommand):
    help = "Migrate, then run the web server, the workers and the clock."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument(
            "--demo", action="store_true", help="add sample records and agents to an empty workspace"
        )
        parser.add_argument("--only", choices=["web", "worker", "beat"], help="run one role of a cluster")

    def handle(self, *args: Any, host: str, port: int, demo: bool, only: str | None, **options: Any) -> None:
        roles = {only} if only else {"web", "worker", "beat"}
        startup.validate_role_settings(only)
        startup.raise_open_file_limit()
        acquire_installation_lock(exclusive=connection.vendor == "sqlite" or settings.NIGHTDESK_EMBEDDED)
        if "web" in roles:
            web_server.check_port_available(host, port)
        if not os.environ.get("NIGHTDESK_URL"):
            url_host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            settings.NIGHTDESK_URL = f"http://{url_host}:{port}"
            settings.ALLOWED_HOSTS.append(url_host)
        startup.import_modules()
        call_in_child_process(partial(_prepare_installation, roles=roles, demo=demo))
        freeze_gc()
        startup.tune_thread_switching()
        if only is None:
            with WORKER_PROCESS.run_process():
                _serve_web(host, port)
        elif only == "web":
            _serve_web(host, port)
        else:
            _run_celery_role(only)
        _print_line("Stopped.")
        exit_immediately(0)


def _serve_web(host: str, port: int) -> None:
    # Check again: another process may have bound the port during startup.
    web_server.check_port_available(host, port)
    _print_line(f"Nightdesk is at {settings.NIGHTDESK_URL}/admin/ and Ctrl-C stops it.")
    web_server.serve_until_stopped(application, host=host, port=port)


def _run_celery_role(role: str) -> None:
    celery_threads = CeleryThreads()
    if role == "worker":
        celery_threads.start_workers()
    else:
        celery_threads.start_beat()
    _print_line(f"Nightdesk's {role} is running. Ctrl-C stops it.")
    wait_for_signal(signal.SIGINT, signal.SIGTERM)
    celery_threads.stop()


def _prepare_installation(*, roles: set[str], demo: bool) -> None:
    apply_migrations()
    finish_restore()
    ensure_builtin_types()
    if password := ensure_admin():
        _print_line(f"Sign in as admin with the password {password} (shown only this once).")
    if connection.vendor == "sqlite":
        # The installation lock excludes other workers. On PostgreSQL one may use another data directory.
        requeue_runs(Run.objects.all(), now=timezone.now())
    if demo:
        is_seeded = seed_empty_workspace(now=timezone.now())
        _print_line(
            "Added sample records and agents."
            if is_seeded
            else "The workspace is not empty, so --demo added nothing."
        )
    # The first heartbeat through the queues takes several seconds.
    for role, component in (("beat", SystemComponent.CLOCK), ("worker", SystemComponent.WORKERS)):
        if role in roles:
            heartbeats.record_heartbeat(component, now=timezone.now())
    connection.close()


def _print_line(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()
