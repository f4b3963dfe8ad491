"""A check of a CRM connection. It sends the sync's read requests, and stores nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.utils import timezone

from crm.connectors.client import MALFORMED_RESPONSE_ERRORS, CrmClient
from crm.connectors.dates import format_timestamp
from crm.connectors.errors import CrmError
from crm.connectors.models import Connection
from crm.connectors.sync import poll_intervals
from crm.connectors.sync.catalog import get_fallback_time_zone
from crm.connectors.sync.pending_writes import get_in_doubt_creations
from crm.connectors.types import CrmAccount, CrmCatalog
from crm.connectors.value_mapper import list_unmatched_users
from crm.workspace.connection_checks import CheckReport, CheckResult, CheckStatus
from crm.workspace.models.members import get_timezone_names

CHANGE_WINDOW = timedelta(hours=1)
MAX_LISTED_USERS = 10


def check_crm(*, connection: Connection) -> CheckReport:
    report = CheckReport(str(connection))
    now = timezone.now()
    if connection.held_until and connection.held_until > now:
        detail = f"No request was sent, because {connection.label} asked for a pause. {connection.error}"
        report.add_result("Rate limit", CheckStatus.FAILED, detail)
    else:
        _check_account(report, connection.create_client(), now)
    _check_sync_state(report, connection, now)
    return report


@contextmanager
def _run_remote_check(report: CheckReport, name: str, client: CrmClient) -> Iterator[CheckResult]:
    with report.run_check(name) as result:
        try:
            yield result
        except MALFORMED_RESPONSE_ERRORS as error:
            raise CrmError(
                f"The response does not have the structure that {client.label} documents ({error!r})."
            ) from None


def _check_account(report: CheckReport, client: CrmClient, now: datetime) -> None:
    with _run_remote_check(report, "Token", client) as result:
        account = client.fetch_account()
        result.detail = f"Valid for {account.name}." if account.name else "Valid."
    if report.ok:
        with _run_remote_check(report, "Read scopes", client) as result:
            client.catalog = client.fetch_catalog()
            _check_read_scopes(result, client)
    if not report.ok:
        report.add_result("Records", CheckStatus.SKIPPED, "An earlier check failed.")
        return
    for kind in client.mirrored_kinds:
        if kind in client.catalog.fields:
            with _run_remote_check(report, f"{kind.capitalize()} records", client) as result:
                result.detail = _read_sample(client, kind, now)
        else:
            detail = "Not mirrored: the account does not have them, or the token cannot read them."
            report.add_result(f"{kind.capitalize()} records", CheckStatus.WARNING, detail)
    report.add_result("Write scopes", *_check_write_scopes(client, account))
    report.add_result("Time zone", *_check_time_zone(client))
    report.add_result("Owners", *_check_owners(client.catalog))
    if "person" in client.catalog.fields and "job_title" not in client.catalog.get_fields_by_key("person"):
        detail = f"The account has no job title field, so job titles are not sent to {client.label}."
        report.add_result("Job title", CheckStatus.WARNING, detail)
    if client.daily_remaining is not None:
        is_low = poll_intervals.is_quota_low(
            client.daily_remaining, client.daily_limit or client.limits.daily
        )
        status = CheckStatus.WARNING if is_low else CheckStatus.OK
        report.add_result("Daily allowance", status, f"{client.daily_remaining:,} remaining.")


def _check_read_scopes(result: CheckResult, client: CrmClient) -> None:
    if not client.catalog.fields:
        raise CrmError(f"The token cannot read any records. {client.token_help}")
    if client.catalog.forbidden:
        result.status = CheckStatus.WARNING
        result.detail = f"The token cannot read {', '.join(client.catalog.forbidden)}. {client.token_help}"


def _read_sample(client: CrmClient, kind: str, now: datetime) -> str:
    records = client.fetch_page(kind, None, None).records
    details = [f"Fields: {len(client.catalog.fields[kind])}. Records on the first page: {len(records):,}."]
    if records:
        if not client.fetch_records(kind, [records[0].id]).found:
            raise CrmError(f"The {kind} {records[0].id} is listed, but cannot be read by its id.")
        details.append("Reading by id works.")
    if client.poll_overlap is not None:
        client.fetch_page(kind, None, now - CHANGE_WINDOW)
        details.append("Polling for changes works.")
    return " ".join(details)


def _check_write_scopes(client: CrmClient, account: CrmAccount) -> tuple[CheckStatus, str]:
    if account.missing_scopes is None:
        return CheckStatus.SKIPPED, f"Only a write can verify what this {client.label} token may change."
    if account.missing_scopes:
        return CheckStatus.WARNING, f"The token lacks {', '.join(account.missing_scopes)}."
    return CheckStatus.OK, "The token has every write scope."


def _check_time_zone(client: CrmClient) -> tuple[CheckStatus, str]:
    if client.catalog.time_zone in get_timezone_names():
        return CheckStatus.OK, f"Dates are in {client.catalog.time_zone}, as reported by {client.label}."
    return (
        CheckStatus.WARNING,
        f"{client.label} reports no time zone. Dates are in {get_fallback_time_zone()}: "
        "the zone of the first admin who has set one, or UTC.",
    )


def _check_owners(catalog: CrmCatalog) -> tuple[CheckStatus, str]:
    if not catalog.users:
        return CheckStatus.WARNING, "No users could be read, so mirrored records have no owner."
    unmatched = list_unmatched_users(catalog)
    if not unmatched:
        return CheckStatus.OK, "Every user has a member with the same email address."
    examples = ", ".join(unmatched[:MAX_LISTED_USERS])
    return CheckStatus.WARNING, f"{len(unmatched)} of {len(catalog.users)} users have no member: {examples}."


def _check_sync_state(report: CheckReport, connection: Connection, now: datetime) -> None:
    if connection.error or connection.warning:
        # An error is not a failure: its cause may have been removed since, which the other results show.
        report.add_result("Last sync", CheckStatus.WARNING, connection.error or connection.warning)
    elif connection.synced_at:
        report.add_result(
            "Last sync", CheckStatus.OK, f"Started at {format_timestamp(connection.synced_at)}."
        )
    else:
        report.add_result("Last sync", CheckStatus.SKIPPED, "The first sync has not finished.")
    if count := get_in_doubt_creations(connection, now).count():
        detail = f"Creations without a response: {count}. The connection's page lists them."
        report.add_result("Needs a review", CheckStatus.WARNING, detail)
