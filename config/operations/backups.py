"""Backup archives: a consistent database snapshot, the keys and the uploads."""

import json
import os
import shutil
import subprocess
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from common.db.encrypted_fields import get_encryption_keys
from config.key_files import lock_key_file, replace_keys
from config.operations.encryption import WRONG_KEYS_MESSAGE, can_decrypt_secrets
from config.operations.installation_lock import acquire_installation_lock, get_state_path
from config.operations.migration_runner import apply_migrations
from config.operations.restored_agents import pause_agents
from crm.jobs.services import fail_unfinished_jobs

FORMAT_VERSION = 1
RESTORE_MARKER_SUFFIX = "restoring"
RESTORED_JOB_ERROR = (
    "A backup was restored, and the original installation may have processed the remaining items."
)
# Apps whose migrations an older backup lists.
REMOVED_APPS = {"axes"}
REQUIRED_FILES = {"database", "secret.key", "encryption.key"}
# Corruption can also appear as encryption, an unknown compression method or an undecodable file name.
CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError)


def create_backup(target: Path) -> None:
    if target.exists():
        raise CommandError(f"{target} exists already.")
    if not (applied_migrations := sorted(MigrationLoader(connection).applied_migrations)):
        raise CommandError("There is nothing to back up. Check NIGHTDESK_DATA_DIR and DATABASE_URL.")
    # Written in the target's directory and renamed atomically, so that `target` is always a complete backup.
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        temporary_archive = Path(directory) / "backup"
        database = Path(directory) / "database"
        keys = get_encryption_keys()
        _dump_database(database)
        # A key may have been added or retired during the dump.
        keys = list(dict.fromkeys([*get_encryption_keys(), *keys]))
        manifest = {"format": FORMAT_VERSION, "database": connection.vendor, "migrations": applied_migrations}
        temporary_archive.touch(mode=0o600)
        with temporary_archive.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr("secret.key", settings.SECRET_KEY)
                archive.writestr("encryption.key", "\n".join(keys))
                archive.write(database, "database")
                for upload in Path(settings.MEDIA_ROOT).rglob("*"):
                    with suppress(FileNotFoundError):
                        archive.write(upload, upload.relative_to(settings.NIGHTDESK_DATA_DIR))
                # No checksum covers a zip file's own table of contents.
                archive.writestr("manifest.json", json.dumps(manifest | {"files": archive.namelist()}))
            file.flush()
            os.fsync(file.fileno())
        temporary_archive.replace(target)
    # Checked last, so that records can still be backed up after a key is lost.
    if not can_decrypt_secrets():
        raise CommandError(
            f"{target} was written, but its secrets could not be restored. {WRONG_KEYS_MESSAGE}"
        )


def restore_backup(source: Path) -> int:
    """Return the number of paused agents."""
    if connection.introspection.table_names():
        raise CommandError("The database is not empty. Restore into a new data folder, or a new database.")
    acquire_installation_lock(exclusive=True)
    data_directory = settings.NIGHTDESK_DATA_DIR
    with tempfile.TemporaryDirectory(dir=data_directory) as directory_name:
        directory = Path(directory_name)
        keys = _extract_backup(source, directory)
        _add_keys(keys)
        replace_keys(data_directory / "secret.key", [(directory / "secret.key").read_text()])
        if (directory / "uploads").exists():
            shutil.copytree(directory / "uploads", settings.MEDIA_ROOT, dirs_exist_ok=True)
        get_state_path(RESTORE_MARKER_SUFFIX).touch()
        _load_database(directory / "database")
    apply_migrations()
    return finish_restore()


def finish_restore() -> int:
    """Pause the agents and end the jobs of a restored database. `serve` calls this too, in case `restore` was killed."""
    marker_path = get_state_path(RESTORE_MARKER_SUFFIX)
    if not marker_path.exists():
        return 0
    fail_unfinished_jobs(reason=RESTORED_JOB_ERROR)
    paused_count = pause_agents(now=timezone.now())
    marker_path.unlink(missing_ok=True)
    return paused_count


def _add_keys(keys: list[str]) -> None:
    """Keep the existing keys: the data directory may also serve a live database whose secrets need them."""
    with lock_key_file(key_file := settings.NIGHTDESK_ENCRYPTION_KEY_FILE):
        existing_keys = key_file.read_text().split() if key_file.exists() else []
        replace_keys(key_file, list(dict.fromkeys([*keys, *existing_keys])))


def _extract_backup(source: Path, directory: Path) -> list[str]:
    """Verify that `source` is complete and compatible, extract it to `directory` and return its encryption keys."""
    known_migrations = MigrationLoader(None).disk_migrations.keys()
    try:
        with zipfile.ZipFile(source) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            migrations = {(app, name) for app, name in manifest["migrations"] if app not in REMOVED_APPS}
            if manifest["format"] > FORMAT_VERSION or not migrations <= known_migrations:
                raise CommandError("A newer Nightdesk made this backup. Upgrade first.")
            if missing_files := REQUIRED_FILES.union(manifest.get("files", ())).difference(
                archive.namelist()
            ):
                raise zipfile.BadZipFile(f"{min(missing_files)} is missing.")
            archive.extractall(directory)
    except CORRUPTION_ERRORS as error:
        raise CommandError(f"{source} is not a whole Nightdesk backup: {error}") from None
    if manifest["database"] != connection.vendor:
        raise CommandError(
            f"This is a backup of {manifest['database']}, and cannot go into {connection.vendor}."
        )
    keys = (directory / "encryption.key").read_text().split()
    if settings.NIGHTDESK_ENCRYPTION_KEYS and not set(keys) <= set(settings.NIGHTDESK_ENCRYPTION_KEYS):
        raise CommandError(
            "NIGHTDESK_ENCRYPTION_KEYS lacks the backup's keys. Unset it, or add those in its encryption.key."
        )
    return keys


def _dump_database(path: Path) -> None:
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("VACUUM INTO %s", [str(path)])
    else:
        _run_postgres_program("pg_dump", "--format=custom", "--compress=0", f"--file={path}")


def _load_database(path: Path) -> None:
    if connection.vendor == "sqlite":
        connection.close()
        shutil.move(path, connection.settings_dict["NAME"])
    else:
        _run_postgres_program(
            "pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(path)
        )


def _run_postgres_program(program: str, *arguments: str) -> None:
    if not shutil.which(program):
        raise CommandError(f"This needs {program}, from PostgreSQL's client package.")
    if connection.detect_transaction_pooling():  # type: ignore[attr-defined]
        # Both programs clear `search_path` for the session, which other clients of the pooler would inherit.
        raise CommandError(
            f"{program} cannot run through transaction pooling. Run this command with a DATABASE_URL "
            "that names PostgreSQL itself, or a pool in session mode."
        )
    # The arguments and environment of `dbshell`, which keep the password out of the process list.
    (_, *connection_arguments, database), env = connection.client.settings_to_cmd_args_env(
        connection.settings_dict, []
    )
    command = [program, *connection_arguments, f"--dbname={database}", *arguments]
    process = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    if process.returncode:
        raise CommandError(f"{program} failed: {process.stderr.strip()}")
