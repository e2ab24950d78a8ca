"""The manual names only what exists. tests/manual runs its examples."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = sorted(ROOT.glob("docs/*.md"))
FOLDERS = ["abi", "benchmarks", "bindings", "bindings-test", "core", "tests"]
NOTES = sorted(page for folder in FOLDERS for page in ROOT.glob(f"{folder}/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *NOTES, *DOCS]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NAME = re.compile(r"\b(?:sennit_[a-z0-9_]*|SENNIT_[A-Z0-9_]*)\b")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read_all(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.fixture
def settings(info):
    return json.loads(info.run("--json")[0])["settings"]


@each_page
def test_links_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in DOCS} - set(links(ROOT / "README.md")) == set()


@each_page
def test_names_exist(page, settings):
    sources = read_all("include/sennit.h", "abi/sennit.map", "meson.build", "capi/meson.build")
    known = {*NAME.findall(sources), *(setting["variable"] for setting in settings)}
    # One that ends in an underscore stands for a family.
    known |= {name[: end.end()] for name in known for end in re.finditer("_", name)}
    assert set(NAME.findall(page.read_text())) - known == set()


def test_the_table_of_settings_is_the_librarys(settings):
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", prose(ROOT / "docs/settings.md"), re.MULTILINE)
    assert dict(rows) == {setting["name"]: setting["default"] for setting in settings}


def test_troubleshooting_quotes_real_messages():
    source = re.sub(r'"\s+"', "", read_all("core/**/*.[ch]", "capi/*.c"))
    quotes = re.findall(r'"(.*?)"', prose(ROOT / "docs/troubleshooting.md"))
    assert quotes
    parts = [part for quote in quotes for part in quote.split("…")]
    assert [part for part in parts if part not in source] == []
