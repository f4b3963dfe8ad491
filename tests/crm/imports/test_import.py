import io
from datetime import date, timedelta
from decimal import Decimal

import openpyxl
import pytest
import time_machine
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.utils import timezone

from crm.imports import tasks, worker
from crm.imports.models import Import
from crm.imports.services import purge_old_imports, upload_import
from crm.models import Change, Record
from crm.records.serialization import serialize_records

VALID_CSV = "name,amount,close_date,stage\nŽlutý,1234.5,2027-03-04,Won\nBig,-20,2027-01-31,Lost\n"
EXPECTED_DEALS = [
    {"name": "Žlutý", "amount": Decimal("1234.5"), "close_date": "2027-03-04", "stage": "Won"},
    {"name": "Big", "amount": -20, "close_date": "2027-01-31", "stage": "Lost"},
]


def build_upload(content):
    return SimpleUploadedFile("deals.csv", content.encode() if isinstance(content, str) else content)


def build_workbook(*rows, cover_text=None):
    workbook = openpyxl.Workbook()
    buffer = io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    if cover_text:
        workbook.create_sheet("About", 0).append([cover_text])
    workbook.save(buffer)
    return buffer.getvalue()


def get_stored_values():
    return [record.values for record in Record.objects.order_by("pk")]


@pytest.fixture
def run_import(api):
    def import_content(content, type="deal", **options):
        response = api.upload_file("imports/", {"file": build_upload(content), "type": type, **options})
        assert response.status_code == 201, response.text
        tasks.run_pending_imports.run()
        return api.get(f"imports/{response.json()['id']}/").json()

    return import_content


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        "sep=;\nDeals, Q1;;;\n\nDeal Name;Amount;Close Date;Stage\n"
        "Žlutý;1.234,50 €;4. 3. 2027;won\n;;;\nBig;-20;31.1.27;LOST",
        "name, amount, close date, stage\n"
        ' Žlutý, "$1,234.50", 3/4/2027 2:30 PM, Won\nBig, (20), 1/31/2027, Lost\n',
        "name\tamount\tclose_date\tstage\n"
        "Žlutý\t1 234,5\tMarch 4th, 2027\tWon\nBig\t−20\t31-Jan-2027\tLost\n",
        build_workbook(
            ["Deals"],
            [],
            ["Name", "Amount", "Close date", "Stage"],
            ["Žlutý", 1234.5, date(2027, 3, 4), "Won"],
            ["Big", -20, 46418, "Lost"],
        ),
    ],
    ids=["clean", "windows", "continental", "american", "tabs", "workbook"],
)
def test_file_formats_import_same_records_idempotently(run_import, content):
    first_job = run_import(content)
    second_job = run_import(content)

    assert (first_job["created"], first_job["errors"], second_job["unchanged"]) == (2, [], 2)
    assert get_stored_values() == EXPECTED_DEALS
    assert list(Change.objects.values_list("fires", flat=True)) == [False, False]


@pytest.mark.parametrize(
    ("content", "answers", "expected_values"),
    [
        ("close_date\n03/04/2027", {"date_format": "DD/MM/YYYY"}, [{"close_date": "2027-04-03"}]),
        ("amount;stage\n1.234;", {"decimal_mark": "comma"}, [{"amount": 1234}]),
        ("name\nCall\ncall", {"match_on": "none"}, [{"name": "Call"}, {"name": "call"}]),
    ],
)
def test_ambiguous_input_requires_answer_before_writing(run_import, api, content, answers, expected_values):
    job = run_import(content)
    assert (job["status"], [question["option"] for question in job["questions"]]) == (
        "needs_answer",
        [*answers],
    )
    assert get_stored_values() == []

    api.post(f"imports/{job['id']}/answer/", answers)
    tasks.run_pending_imports.run()

    assert get_stored_values() == expected_values


def test_invalid_rows_are_reported_and_valid_rows_imported(run_import, api):
    job = run_import(
        'id,name,amount,company\n1,A,1\n\n2,=B,lots\n3,"C,3\n4,D,4,,x\n'
        "5,E,5,Nobody\n1.2E+17,F\n7,G,7\nTotal,,20"
    )

    assert [error["row"] for error in job["errors"]] == [4, 5, 6, 7, 8, 10]
    assert job["errors"][0]["message"] == "amount: “lots” is not a number. Write it like 1500 or 12.5."
    assert [values["name"] for values in get_stored_values()] == ["A", "G"]
    assert '"2","\'=B","lots"' in b"".join(api.get(f"imports/{job['id']}/report/").streaming_content).decode()


def test_corrected_error_report_preserves_number_and_date_formats(run_import, api):
    job = run_import("name;amount;close_date;stage\nA;1.234,5;31.1.2027;Won\nB;1.234;3.4.2027;Wno")
    report = b"".join(api.get(f"imports/{job['id']}/report/").streaming_content)

    run_import(report.replace(b"Wno", b"Won"))

    assert get_stored_values()[1:] == [
        {"name": "B", "amount": 1234, "close_date": "2027-04-03", "stage": "Won"}
    ]


def test_cover_sheet_is_skipped_unless_it_has_known_header(run_import):
    table = [["Name", "Amount"], ["A", 5]]

    assert run_import(build_workbook(*table, cover_text="Name"))["created"] == 0
    assert run_import(build_workbook(*table, cover_text="Exported on Monday"))["created"] == 1
    assert get_stored_values() == [{"name": "A", "amount": 5}]


def test_workbook_formula_error_is_reported_without_clearing_field(run_import):
    run_import("name,amount\nA,5")

    job = run_import(build_workbook(["Name", "Amount"], ["A", "#DIV/0!"]), clear_empty=True)

    assert job["errors"] == [
        {"row": 2, "message": "Amount: “#DIV/0!” is not a number. Write it like 1500 or 12.5."}
    ]
    assert get_stored_values() == [{"name": "A", "amount": 5}]


def test_created_field_gets_readable_label_and_maps_on_reimport(run_import, api):
    content = "name,engage_date,VAT number\nA,2027-01-04,CZ1"

    run_import(content, create_fields=True)

    fields = api.get("record-types/deal/").json()["fields"]
    assert [field["label"] for field in fields[-2:]] == ["Engage date", "VAT number"]
    assert run_import(content)["left_out"] == []


def test_created_field_without_values_defaults_to_text(run_import):
    run_import("name,remark\nA,N/A", create_fields=True)

    assert run_import("name,remark\nA,Call back")["errors"] == []


def test_magnitude_suffix_is_not_parsed_as_currency(run_import):
    job = run_import("name,amount\nA,5 EUR\nB,5 MIO")

    assert ([error["row"] for error in job["errors"]], get_stored_values()) == (
        [3],
        [{"name": "A", "amount": 5}],
    )


def test_import_resolves_forward_links_and_preserves_timestamps(run_import):
    content = "Company,Subsidiary of,Owner,Created,Updated\n"
    content += "Sub,ACME,admin@example.com,2020-01-02,2021-01-02\nAcme\n"

    first_job = run_import(content, "organization")
    second_job = run_import(content, "organization")

    sub, acme = serialize_records(Record.objects.order_by("pk"))
    assert (first_job["created"], first_job["updated"], second_job["unchanged"]) == (2, 0, 2)
    assert (sub["parent"], sub["owner"]) == (acme["id"], "admin")
    assert (sub["created_at"], sub["updated_at"]) == ("2020-01-02T00:00:00Z", "2021-01-02T00:00:00Z")


def test_links_resolve_by_name_or_external_id_across_batches(run_import, make_record):
    acme = make_record("organization", name="Acme", external_id="o-1")

    run_import("id,account\n" + "".join(f"{n},{['ACME', 'o-1'][n % 2]}\n" for n in range(450)))

    assert get_stored_values()[1:] == [{"organization": acme.pk}] * 450


def test_creating_fields_options_and_owners_is_opt_in(run_import):
    content = "Title,Stage,Owner,Seats,Zip,Signed\nA,Paused,Ada King,12,01234,2027-01-04\n"
    mapping = '{"Title": "name"}'

    rejected_job = run_import(content, mapping=mapping)
    run_import(
        content, mapping=mapping, add_options=True, add_owners=True, create_fields=True, fire_triggers=True
    )

    assert (rejected_job["error_count"], rejected_job["left_out"]) == (1, ["Seats", "Zip", "Signed"])
    assert get_stored_values() == [
        {"name": "A", "stage": "Paused", "seats": 12, "zip": "01234", "signed": "2027-01-04"}
    ]
    assert (Record.objects.get().owner.name, Change.objects.get().fires) == ("Ada King", True)


def test_add_owners_creates_usernames_for_numeric_and_similar_addresses(run_import):
    content = "name,owner\nA,10001@example.com\nB,kim@example.com\nC,kim@example.org"

    job = run_import(content, add_owners=True)

    assert (job["status"], job["error"]) == ("done", "")
    usernames = Record.objects.order_by("pk").values_list("owner__username", flat=True)
    assert list(usernames) == ["member10001", "kim", "kim2"]


def test_blank_cell_clears_value_only_with_clear_empty(run_import):
    run_import("name,amount\nA,5")

    assert (
        run_import("name,amount\nA,")["unchanged"]
        == run_import("name,amount\nA,", clear_empty=True)["updated"]
        == 1
    )
    assert get_stored_values() == [{"name": "A"}]


@pytest.mark.parametrize(
    ("content", "options", "expected_field"),
    [
        ("\n\n", {}, "file"),
        (b"PK\x03\x04 broken", {}, "file"),
        (VALID_CSV, {"mapping": '{"nope": "name"}'}, "mapping"),
        (VALID_CSV, {"mapping": "[1]"}, "mapping"),
        (VALID_CSV, {"match_on": "email"}, "match_on"),
        (VALID_CSV, {"date_format": "soon"}, "date_format"),
    ],
)
def test_invalid_upload_returns_field_error(api, content, options, expected_field):
    response = api.upload_file("imports/", {"file": build_upload(content), "type": "deal", **options})

    assert (response.status_code, list(response.json()), Import.objects.count()) == (400, [expected_field], 0)


def test_import_is_restricted_to_member_permissions(run_import, make_api_client, make_member):
    job = run_import(VALID_CSV)
    other_api = make_api_client(make_member("other"))

    assert other_api.get(f"imports/{job['id']}/").status_code == 404
    assert (
        other_api.upload_file(
            "imports/", {"file": build_upload(VALID_CSV), "type": "deal", "add_owners": True}
        ).status_code
        == 403
    )


def test_import_resumes_after_lease_expiry_without_duplicates(api):
    content = "name\n" + "\n".join(f"Deal {n}" for n in range(1000))
    api.upload_file("imports/", {"file": build_upload(content), "type": "deal", "match_on": "none"})
    reclaimed_jobs = []

    def expire_lease(done, total):
        assert worker.claim_import() is None
        with time_machine.travel(timezone.now() + worker.LEASE_DURATION * 2):
            reclaimed_jobs.append(worker.claim_import())

    worker.run_import(worker.claim_import(), expire_lease)
    assert Record.objects.count() == worker.MAX_BATCH_ROWS
    worker.run_import(reclaimed_jobs[0])

    assert [values["name"] for values in get_stored_values()] == content.split("\n")[1:]
    assert Import.objects.values_list("status", "created").get() == ("done", 1000)


def test_import_page_requires_date_format_before_importing(page_client):
    upload = {"type": "deal", "file": build_upload("Title,close_date\nA,03/04/2027")}
    url = page_client.post("/admin/imports/", upload).url
    choices = {"column_0": "name", "column_1": "close_date"}

    html = page_client.get(url).text
    assert "the day or the month" in html
    assert '<option value="name" selected>' in html
    assert page_client.post(url, choices).status_code == 200
    assert (
        "2027-03-04"
        in page_client.post(url, choices | {"date_format": "mdy"}, headers={"HX-Request": "true"}).text
    )
    assert "Reading the file" in page_client.post(url, choices | {"date_format": "mdy"}, follow=True).text
    tasks.run_pending_imports.run()

    assert "1 of 1 rows" in page_client.get(url).text
    assert get_stored_values() == [{"name": "A", "close_date": "2027-03-04"}]


def test_abandoned_upload_is_purged_with_its_file(admin):
    job = upload_import(type_key="deal", file=build_upload(VALID_CSV), member=admin, now=timezone.now())

    purge_old_imports(now=timezone.now() + timedelta(days=8))

    assert not (job.path.exists() or Import.objects.exists())


def test_import_command_reports_rejected_rows(admin, tmp_path, capsys):
    (path := tmp_path / "deals.csv").write_text(VALID_CSV + "Bad,x\n")

    with pytest.raises(CommandError, match="errors: 1"):
        call_command("import_records", "deal", str(path))

    assert "Row 4: amount" in capsys.readouterr().err
    assert get_stored_values() == EXPECTED_DEALS


def test_export_round_trip_preserves_values(api, run_import, make_record):
    for name in ("=1+1", "'=1+1", "''-x", "'quoted'", '="007"', "+420 777", "Total"):
        make_record("organization", name=name, country="France")
    expected_values = get_stored_values()
    exported = b"".join(api.post("records/export/", {"type": "organization"}).streaming_content)
    Record.objects.all().delete()

    run_import(exported, "organization")
    assert sorted(get_stored_values(), key=lambda values: values["name"]) == sorted(
        expected_values, key=lambda values: values["name"]
    )
    assert run_import("name,country,domain\nTotal,France,", "organization")["unchanged"] == 1


def test_explicit_mapping_disables_owner_and_link_inference(run_import):
    job = run_import("Title,Sales agent,Account\nA,Nobody,Unknown Ltd", mapping='{"Title": "name"}')

    assert (job["created"], job["left_out"]) == (1, ["Sales agent", "Account"])


@pytest.mark.parametrize(
    "header, options",
    [("Last Name,First Name", {}), ("Family,Given", {"mapping": '{"Family": "name.last", "Given": "name"}'})],
)
def test_first_and_last_names_are_joined(run_import, header, options):
    job = run_import(f"{header}\nLovelace,Ada\nByron,Ada\nPlato,\n", type="person", **options)

    assert (job["status"], job["left_out"]) == ("done", [])
    assert get_stored_values() == [{"name": "Ada Lovelace"}, {"name": "Ada Byron"}, {"name": "Plato"}]


def test_last_name_without_first_name_maps_to_name(run_import):
    run_import("Surname,Email\nLovelace,ada@example.com\n", type="person")

    assert get_stored_values() == [{"name": "Lovelace", "email": "ada@example.com"}]


@pytest.mark.parametrize(
    "header, row, options, expected_name",
    [
        ("First Name", "Ada", {}, "Ada Lovelace"),
        ("Last Name", "King", {}, "Ada Lovelace"),
        ("First Name,Last Name", "Ada,", {}, "Ada Lovelace"),
        ("First Name,Last Name", " ,King", {}, "Ada Lovelace"),
        ("First Name,Last Name", "Ada,King", {}, "Ada King"),
        ("First Name,Last Name", "Ada,", {"clear_empty": True}, "Ada"),
        ("Name", "Ada", {}, "Ada"),
    ],
)
def test_partial_name_does_not_overwrite_full_name(run_import, header, row, options, expected_name):
    run_import("Email,Name\nada@example.com,Ada Lovelace\n", type="person")

    run_import(f"Email,{header}\nada@example.com,{row}\n", type="person", **options)

    assert get_stored_values() == [{"name": expected_name, "email": "ada@example.com"}]


def test_ambiguous_two_digit_year_requires_date_format(run_import):
    content = "name,close_date\nBig,27-01-05\n"

    (question,) = run_import(content)["questions"]
    run_import(content, date_format="ymd")

    assert list(question["choices"]) == ["dmy", "mdy", "ymd"]
    assert get_stored_values() == [{"name": "Big", "close_date": "2027-01-05"}]


def test_tickets_from_one_sender_are_separate_records(importer, list_record_values):
    content = "Name,Email,Priority\nExport fails,ines@example.com,High\nWrong invoice,ines@example.com,Low\n"

    importer.import_file(content, "ticket")
    importer.import_file(content.replace("Low", "High"), "ticket")

    assert [(ticket["name"], ticket["priority"]) for ticket in list_record_values("ticket")] == [
        ("Export fails", "High"),
        ("Wrong invoice", "High"),
    ]
