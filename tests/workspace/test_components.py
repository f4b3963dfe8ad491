from datetime import UTC, datetime
from decimal import Decimal

from django import forms
from django.core.exceptions import ValidationError
from django.template import Context, Template
from django.utils import timezone

from crm.workspace.admin.base import add_errors_to_form, paginate_rows
from crm.workspace.models import Space

HTML = "<img src=x>"


def render_template(source, **context):
    return Template("{% load components %}" + source).render(Context(context))


def test_nested_tag_preserves_precision_and_escapes_html():
    html = render_template(
        "{% json_tree value %}", value={HTML: [HTML, 2**70 + 1, Decimal("0.10"), 0, False]}
    )

    assert "<img" not in html
    assert all(f">{text}<" in html for text in (2**70 + 1, "0.10", 0, "false"))


def test_nested_tag_truncates_large_data_with_omitted_count():
    assert "and 7,001 more" in render_template("{% json_tree value %}", value=list(range(10_000)))


def test_nested_tag_collapses_long_list():
    html = render_template("{% json_tree value %}", value={"short": [0] * 20, "long": [0] * 21})

    assert "<details open><summary>20 items" in html
    assert "<details ><summary>21 items" in html


def test_template_tags_escape_arguments():
    html = render_template(
        "{% card x x %}{% badge x %}{% empty_state x x %}{% shown_once x %}{% copy_field x True %}{% tabs t %}"
        "{% notice %}{{ x }}{% endnotice %}{% confirm x x %}{{ x }}{% endconfirm %}{% endcard %}",
        x=HTML,
        t=[(HTML, HTML, True)],
        csrf_token="token",
    )

    assert "<img" not in html
    assert "&lt;img" in html and "&amp;lt;" not in html
    assert 'value="token"' in html


def test_times_render_in_active_timezone(time_machine):
    time_machine.move_to(datetime(2027, 6, 4, 12, 30, tzinfo=UTC))
    with timezone.override("Europe/Prague"):
        html = render_template("{{ t|when }} {{ t|ago }}", t="2027-06-04T09:00:00Z")

    assert ">4 Jun 2027, 11:00<" in html
    assert ">3\xa0hours ago<" in html


def test_pagination_uses_one_query_and_preserves_filters(db, rf, django_assert_num_queries):
    Space.objects.bulk_create(Space(key=f"s{n}") for n in range(5))
    request = rf.get("/", {"page": 2, "q": "a&b"})
    with django_assert_num_queries(1):
        page = paginate_rows(request, Space.objects.all(), page_size=2)

    assert [space.key for space in page] == ["s2", "s1"]
    assert "?page=3&amp;q=a%26b" in render_template("{% pager page %}", page=page, request=request)


def test_service_validation_error_is_added_to_form():
    class Form(forms.Form):
        name = forms.CharField()

    form = Form({"name": "x"})
    assert form.is_valid()
    with add_errors_to_form(form):
        raise ValidationError({"values.name": "Taken.", "other": "Wrong."})

    assert form.errors == {"name": ["Taken."], "__all__": ["other: Wrong."]}
    assert "Taken." in render_template("{% fields form %}", form=form)


def test_unknown_url_returns_html_or_json_404(page_client, api):
    assert "Not found" in page_client.get("/admin/nothing/here/").text
    assert "nothing" in api.get("nothing/").json()["detail"]


def test_default_admin_pages_return_404(page_client):
    assert page_client.get("/admin/").status_code == 200
    for path in ("auth/group/", "django_celery_beat/periodictask/", "mfa/authenticator/"):
        assert page_client.get(f"/admin/{path}").status_code == 404
