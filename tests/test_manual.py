"""The manual's links lead somewhere, the README leads to every page, and its runs ship."""

import re
from pathlib import Path

import pytest

from attncore.paths import EXAMPLES

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    """The file and the anchor of each link that stays in the project."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_its_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_every_run_that_is_named_ships():
    named = {id for page in PAGES for id in re.findall(r"\b\d{8}-\d{6}\b", page.read_text("utf-8"))}
    assert named and all(any(EXAMPLES.rglob(f"{id}*")) for id in named)


def test_the_readme_leads_to_every_page():
    linked = {target for target, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) <= linked
