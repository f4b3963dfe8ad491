from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from django.db import DataError

from common.db import bulk
from crm.models import Change, Record
from runs.models import Run, Usage
from tests.support.server import needs_cluster
from webhooks.models import Delivery


@pytest.mark.parametrize("model", [Change, Record, Run])
def test_build_instance_matches_model_constructor(model):
    actual = vars(bulk.build_instance(model, id=7))
    expected = vars(model(id=7))

    assert actual.pop("_state").adding and expected.pop("_state").adding
    assert actual == expected


def test_built_instances_do_not_share_mutable_defaults():
    assert bulk.build_instance(Record).values is not bulk.build_instance(Record).values


def test_unknown_column_raises_type_error():
    with pytest.raises(TypeError, match="no column colour"):
        bulk.build_instance(Record, colour="red")


def test_raw_select_matches_orm_instances(make_agent, webhook, deliver_payload, run_until_idle):
    step = {"type": "create_record", "record_type": "deal", "values": {"amount": "{body.total}"}}
    make_agent([{"kind": "webhook", "webhook": webhook.slug}], [step])
    deliver_payload(webhook, {"total": 1.25})
    run_until_idle()

    for model in (Change, Delivery, Record, Run, Usage):
        (actual,) = bulk.select_instances(model, "id > 0")
        expected = model.objects.get()
        assert not actual._state.adding
        assert list(vars(actual).keys() ^ vars(expected).keys()) == []
        for name in vars(expected).keys() - {"_state"}:
            assert repr(getattr(actual, name)) == repr(getattr(expected, name))


def test_bulk_insert_keeps_identical_rows(webhook):
    deliveries = [
        bulk.build_instance(Delivery, webhook_id=webhook.pk, received_at=webhook.created_at) for _ in range(3)
    ]

    bulk.bulk_insert(deliveries)

    assert list(Delivery.objects.order_by("pk")) == deliveries


def test_bulk_insert_stores_timestamps_as_the_orm_does(webhook):
    timestamps = [
        datetime(2026, 3, 1, 12, 0, tzinfo=UTC),
        datetime(2026, 3, 1, 12, 0, 0, 1000, tzinfo=UTC),
        datetime(2026, 3, 1, 0, 30, tzinfo=ZoneInfo("Asia/Kolkata")),
        None,
    ]
    deliveries = [
        bulk.build_instance(Delivery, webhook_id=webhook.pk, received_at=timestamps[0], finished_at=timestamp)
        for timestamp in timestamps
    ]

    bulk.bulk_insert(deliveries)

    assert [Delivery.objects.get(finished_at=timestamp) for timestamp in timestamps] == deliveries


@needs_cluster
def test_bulk_insert_rejects_text_over_max_length(webhook):
    with pytest.raises(DataError):
        bulk.bulk_insert(
            [
                bulk.build_instance(
                    Delivery, webhook_id=webhook.pk, received_at=webhook.created_at, caller="x" * 65
                )
            ]
        )
