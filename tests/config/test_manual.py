"""The manual in the admin: its links, and the links to it."""

import re
from html import unescape
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest

from agents.document.steps import STEP_TYPES
from agents.document.triggers import TRIGGER_KINDS
from config.manual.targets import PAGE_TARGETS, WIZARD_TARGETS
from tests.support.html import get_page_text

MANUAL_URL = "/admin/manual/"
DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PAGE_PATHS = sorted(file.relative_to(DOCS_DIRECTORY).as_posix() for file in DOCS_DIRECTORY.rglob("*.md"))


def get_article_html(page_client, path):
    return re.search(r"<article.*</article>", page_client.get(MANUAL_URL + path).text, re.DOTALL)[0]


def get_help_url(page_client, url):
    return re.search(r'id="page-help" href="([^"]*)"', page_client.get(url, follow=True).text)[1]


def test_every_link_in_and_to_the_manual_resolves(page_client):
    articles = {path: get_article_html(page_client, path) for path in PAGE_PATHS}
    links = {
        (path, urljoin(MANUAL_URL + path, unescape(href)))
        for path, html in articles.items()
        for href in re.findall(r'<(?:a href|img src)="([^"]*)"', html)
        if not urlsplit(href).scheme
    }
    for mapping in (PAGE_TARGETS, *WIZARD_TARGETS.values()):
        links |= {(key, MANUAL_URL + target) for key, target in mapping.items()}

    def is_valid_link(url):
        path, _, anchor = url.removeprefix(MANUAL_URL).partition("#")
        if path in articles:
            return not anchor or f'id="{anchor}"' in articles[path]
        return url.startswith(MANUAL_URL) and bool(page_client.get(url).streaming)

    assert len(links) > 300
    assert sorted(link for link in links if not is_valid_link(link[1])) == []


def test_index_links_to_every_user_page(page_client):
    linked_paths = re.findall(r'href="([^"]*)"', get_article_html(page_client, ""))

    assert {path for path in PAGE_PATHS if "/" not in path} - set(linked_paths) == {"README.md"}


def test_every_sidebar_section_links_to_its_page(page_client):
    sections = page_client.get("/admin/").context["sidebar_navigation"]
    urls = {str(item["link"]) for section in sections for item in section["items"]}

    assert {url for url in urls if get_help_url(page_client, url) == MANUAL_URL} == {"/admin/", MANUAL_URL}


def test_every_step_type_and_trigger_kind_has_a_target():
    assert WIZARD_TARGETS["step"].keys() == STEP_TYPES.keys()
    assert WIZARD_TARGETS["trigger"].keys() == TRIGGER_KINDS.keys()


def test_wizard_links_stage_trigger_and_step(page_client, api):
    document = {
        "name": "Helped",
        "triggers": [{"kind": "callable"}],
        "steps": [{"type": "wait", "seconds": 1}],
    }
    api.post("agents/", document)
    stage_url = page_client.get("/admin/agents/helped/edit/").url

    assert get_help_url(page_client, urljoin(stage_url, "../limits/")) == f"{MANUAL_URL}limits.md"
    assert f'"{MANUAL_URL}steps.md#callables"' in page_client.get(urljoin(stage_url, "../triggers/")).text
    assert f'"{MANUAL_URL}waiting.md"' in page_client.get(urljoin(stage_url, "../steps/")).text


def test_viewer_reads_pages_and_images(make_member, make_page_client):
    client = make_page_client(make_member("vera", role="viewer"))
    image = client.get(f"{MANUAL_URL}images/run.png")

    assert "One due time of a schedule" in get_page_text(client.get(f"{MANUAL_URL}glossary.md"))
    assert (image["Content-Type"], image.getvalue()[:4]) == ("image/png", b"\x89PNG")


@pytest.mark.parametrize("path", ["missing.md", "images", "../README.md", "%2e%2e/pyproject.toml"])
def test_path_that_is_no_manual_file_is_not_found(page_client, path):
    assert page_client.get(MANUAL_URL + path).status_code == 404


def test_command_palette_finds_headings(page_client):
    assert f"{MANUAL_URL}limits.md#the-flood-brake" in page_client.get("/admin/search/?s=FLOOD").text
