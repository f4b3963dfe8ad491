import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from threading import Barrier

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection

from crm.models import Change, Record
from crm.records import write
from crm.records.history import HistoricalRecordLoader, get_records_at
from crm.records.lookup import ensure_field_index, find_ids_by_field
from crm.records.proxies import RecordLoader, serialize_proxies
from crm.records.write import WriteContext, WriteRequest

NOW = datetime(2027, 1, 4, 9, tzinfo=UTC)
LATER = NOW + timedelta(hours=1)
SYSTEM_CONTEXT = WriteContext(None, "api")

pytestmark = pytest.mark.django_db


def upsert_person(values, write_context=SYSTEM_CONTEXT, match_on="email", **write_options):
    write_request = write.WriteRequest(values, match_on=match_on, **write_options)
    return write.write_record(type_key="person", write=write_request, write_context=write_context, now=NOW)


def update_values(record, values, write_context=SYSTEM_CONTEXT):
    return write.update_record(record_id=record.pk, values=values, write_context=write_context, now=LATER)


@pytest.fixture
def restricted_context(make_member):
    make_member("insider", spaces=["eu"])
    return WriteContext(make_member("outsider", spaces=["us"]), "api")


@pytest.mark.parametrize(
    ("type_key", "key", "value", "expected"),
    [
        ("deal", "amount", "19.90", Decimal("19.90")),
        ("deal", "amount", 0.1, Decimal("0.1")),
        ("deal", "amount", 0, 0),
        ("deal", "amount", "12345678901234567890123456789012345", 12345678901234567890123456789012345),
        ("deal", "stage", " wON ", "Won"),
        ("deal", "close_date", 1799053200, "2027-01-04"),
        ("deal", "close_date", "2027-01-04T23:30:00-05:00", "2027-01-05"),
        ("deal", "close_date", 1799053200000, "2027-01-04"),
        ("deal", "close_date", 20270131, "2027-01-31"),
        ("deal", "external_id", 820982911946154508, "820982911946154508"),
        ("deal", "name", "a\x00b", "a\ufffdb"),
        ("project", "completed_at", "2027-01-04T10:00:00+01:00", "2027-01-04T09:00:00Z"),
        ("subscription_item", "flagged", "No", False),
        ("person", "tags", "vip, new,VIP", ["VIP", "new"]),
    ],
)
def test_values_are_normalized_by_field_type(make_record, type_key, key, value, expected):
    record = make_record(type_key, **{key: value})

    assert RecordLoader(None).load_records([record.pk])[record.pk][key] == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("amount", "1,5"),
        ("amount", True),
        ("amount", "NaN"),
        ("amount", "1e999"),
        ("stage", "Maybe"),
        ("close_date", "03/04/2027"),
        ("close_date", 2027),
        ("name", {"a": 1}),
        ("organization", 999),
        ("organization", 10**30),
        ("owner", "nobody"),
        ("space", "nowhere"),
        ("external_id", "x" * 256),
        ("created_at", "2020-01-01"),
        ("colour", "red"),
    ],
)
def test_invalid_value_raises_field_error(key, value):
    with pytest.raises(ValidationError) as exc_info:
        write.create_record(type_key="deal", values={key: value}, write_context=SYSTEM_CONTEXT, now=NOW)

    assert list(exc_info.value.message_dict) == [key]
    assert not Record.objects.exists()


def test_change_log_contains_only_modified_fields(make_record, admin):
    deal = make_record("deal", now=NOW, name="Big", stage="Won", amount=5)

    unchanged_result = update_values(deal, {"stage": "won", "amount": "5.00", "close_date": None})
    changed_result = update_values(
        deal, {"stage": "Lost", "amount": None, "owner": "admin"}, WriteContext(admin, "page")
    )

    assert (unchanged_result.change, unchanged_result.record_data["updated_at"]) == (
        None,
        "2027-01-04T09:00:00Z",
    )
    change = Change.objects.get(sequence=2)
    assert change.diff == {
        "stage": {"before": "Won", "after": "Lost"},
        "amount": {"before": 5, "after": None},
        "owner": {"before": None, "after": "admin"},
    }
    assert (change.after, change.member_id, change.source) == (changed_result.record_data, admin.pk, "page")


def test_upsert_matches_case_insensitively_and_skips_empty_values():
    first = upsert_person({"email": "Žofie@example.com", "phone": "1"}, on_create={"name": "New"})
    second_result = upsert_person({"email": " žOFIE@example.com", "phone": ""}, on_create={"name": "Other"})
    cleared = upsert_person({"email": "žofie@example.com", "phone": ""}, clear_empty=True)

    assert (first.created, second_result.created, second_result.change, second_result.record_data) == (
        True,
        False,
        None,
        first.record_data,
    )
    assert "phone" not in cleared.record_data


def test_upsert_rejects_empty_key_and_multiple_matches(make_record):
    make_record("person", email="a@example.com")
    make_record("person", email="A@example.com")

    with pytest.raises(ValidationError, match="nothing to match on"):
        upsert_person({"email": " "})
    with pytest.raises(ValidationError, match="2 records"):
        upsert_person({"email": "a@example.com"})


def test_batch_applies_writes_in_order_with_per_row_errors(django_assert_max_num_queries):
    rows = [("a", 1), ("b", "many"), ("a", 2), *((f"n{n}", n) for n in range(500))]
    writes = [
        WriteRequest({"external_id": key, "amount": amount}, match_on="external_id") for key, amount in rows
    ]

    with django_assert_max_num_queries(10):
        first, error, second, *_ = write.write_records(
            type_key="deal", writes=writes, write_context=SYSTEM_CONTEXT, now=NOW
        )

    assert list(error.message_dict) == ["amount"]
    changes = Change.objects.filter(record_id=first.record.pk).order_by("id")
    assert [(c.sequence, c.after["amount"], c.after["id"]) for c in changes] == [
        (1, 1, second.record.pk),
        (2, 2, second.record.pk),
    ]
    assert Record.objects.count() == 501


def test_hidden_record_cannot_be_read_written_or_linked(make_record, restricted_context):
    hidden_record = make_record("person", external_id="p1", email="a@example.com", name="Secret", space="eu")

    assert upsert_person({"email": "a@example.com"}, restricted_context).created
    with pytest.raises(ValidationError, match="already taken"):
        upsert_person({"external_id": "p1", "name": "Mine"}, restricted_context, "external_id")
    with pytest.raises(Record.DoesNotExist):
        update_values(hidden_record, {"name": "Mine"}, restricted_context)
    with pytest.raises(Record.DoesNotExist):
        write.delete_record(record_id=hidden_record.pk, write_context=restricted_context, now=NOW)
    for values in ({"person": hidden_record.pk}, {"space": "eu"}):
        with pytest.raises(ValidationError):
            write.create_record(type_key="deal", values=values, write_context=restricted_context, now=NOW)
    assert find_ids_by_field(
        type_key="person", field_key="external_id", values=["p1"], member=restricted_context.member
    ) == {"p1": []}
    assert Change.objects.filter(record_id=hidden_record.pk).count() == 1


def test_hidden_link_reads_as_null_and_is_preserved_on_update(make_record, restricted_context):
    hidden_record = make_record("person", space="eu")
    deal = make_record("deal", person=hidden_record.pk)

    proxy = RecordLoader(restricted_context.member).load_records([deal.pk])[deal.pk]
    result = update_values(deal, {"name": "Renamed", "person": None}, restricted_context)

    assert (proxy["person"], proxy["person_id"]) == (None, None)
    assert "person" not in serialize_proxies({"record": proxy})["record"] | result.record_data
    assert Record.objects.get(pk=deal.pk).values["person"] == hidden_record.pk


def test_viewer_write_raises_permission_denied(make_member):
    with pytest.raises(PermissionDenied):
        upsert_person({"email": "a@example.com"}, WriteContext(make_member("vi", role="viewer"), "api"))


def test_step_created_record_inherits_link_space_or_default_space(make_record, restricted_context):
    client = make_record("client", space="eu")
    write_context = WriteContext(None, "agent", default_space_id=restricted_context.member.spaces.get().pk)

    linked = write.create_record(
        type_key="ticket", values={"client": client.pk}, write_context=write_context, now=NOW
    )
    unlinked = write.create_record(type_key="ticket", values={}, write_context=write_context, now=NOW)

    assert (linked.record_data["space"], unlinked.record_data["space"]) == ("eu", "us")


def test_proxies_load_links_and_members_in_constant_queries(
    make_record, make_member, admin, django_assert_max_num_queries
):
    make_member("ada", manager=admin)
    ids = [
        make_record("ticket", client=make_record("client", name=f"C{n}", owner="ada").pk).pk
        for n in range(30)
    ]

    with django_assert_max_num_queries(8):
        clients = [proxy["client"] for proxy in RecordLoader(admin).load_records(ids).values()]
        assert [str(client) for client in clients] == [f"C{n}" for n in range(30)]
        assert {client["owner"]["manager"]["email"] for client in clients} == {"admin@example.com"}


def test_history_returns_records_and_links_at_point_in_time(make_record):
    client = make_record("client", now=NOW, status="Active")
    ticket = make_record("ticket", now=NOW, client=client.pk)
    original_data = RecordLoader(None).load_records([client.pk])[client.pk].to_json()
    change = update_values(client, {"status": "Inactive", "email": "a@example.com"}).change
    write.delete_record(record_id=client.pk, write_context=SYSTEM_CONTEXT, now=LATER)

    assert (
        HistoricalRecordLoader(None, NOW).load_records([ticket.pk])[ticket.pk]["client"].to_json()
        == original_data
    )
    assert get_records_at([client.pk], change)[client.pk]["status"] == "Inactive"
    assert get_records_at([client.pk], LATER) == get_records_at([client.pk], NOW - timedelta(seconds=1)) == {}


def test_restore_recovers_id_values_and_incoming_links(make_record):
    client = make_record("client", now=NOW, name="Acme", external_id="c1")
    ticket = make_record("ticket", client=client.pk)
    deleted = write.delete_record(record_id=client.pk, write_context=SYSTEM_CONTEXT, now=NOW)

    restored = write.restore_record(
        deletion=deleted.change, write_context=WriteContext(None, "undo"), now=NOW
    )

    assert (
        restored.record_data
        == deleted.record_data
        == RecordLoader(None).load_records([ticket.pk])[ticket.pk]["client"].to_json()
    )
    with pytest.raises(ValidationError, match="already been restored"):
        write.restore_record(deletion=deleted.change, write_context=WriteContext(None, "undo"), now=NOW)


def run_jobs_concurrently(jobs):
    barrier = Barrier(len(jobs))

    def run_job(job):
        barrier.wait()
        try:
            return job()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run_job, jobs))


@pytest.mark.django_db(transaction=True)
def test_concurrent_upserts_merge_into_one_record():
    fields = ["name", "phone", "job_title", "external_id"]
    for n in range(5):
        results = run_jobs_concurrently(
            [
                lambda n=n, key=key: upsert_person({"email": f"{n}@example.com", key: f"{key}{n}"})
                for key in fields
            ]
        )

        assert sum(result.created for result in results) == 1
        record_data = RecordLoader(None).load_records([results[0].record.pk])[results[0].record.pk]
        assert [record_data[key] for key in fields] == [f"{key}{n}" for key in fields]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("by", "index_pattern"), [("email", "crm_lookup_"), ("external_id", "one_record_per|autoindex")]
)
def test_lookup_query_uses_index(by, index_pattern, django_assert_max_num_queries):
    values = [f"{'long' * 60 if n < 2 else ''}{n}@example.com" for n in range(1000)]
    write.write_records(
        type_key="person",
        writes=[WriteRequest({by: value}) for value in values],
        write_context=SYSTEM_CONTEXT,
        now=NOW,
    )
    ensure_field_index("person", by)

    with django_assert_max_num_queries(3) as queries:
        ids_by_value = find_ids_by_field(type_key="person", field_key=by, values=values[:300], member=None)

    assert [len(ids) for ids in ids_by_value.values()] == [1] * 300
    with connection.cursor() as cursor:
        cursor.execute(f"{connection.ops.explain_query_prefix()} {queries[-1]['sql']}")
        assert re.search(index_pattern, str(cursor.fetchall()))
