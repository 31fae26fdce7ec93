import re

import pytest

from .pages import OTHERS, PAGES, ROOT, code, prose
from .surface import options

each_page = pytest.mark.parametrize("page", PAGES + sorted(OTHERS), ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    found = (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link)
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    assert [(to, at) for to, at in links(page) if not to.exists() or (at and at not in anchors(to))] == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {to for to, _ in links(ROOT / "README.md")} == set()


@each_page
def test_commands_in_the_prose_exist_with_their_flags(page):
    """`kernvet could not ...` is a message."""
    known = options()
    for _, name, *words in (text.split() for text in code(prose(page)) if re.match(r"kernvet (?!could )\w", text)):
        assert {word for word in words if word.startswith("--")} <= {"--help", *known[name]}, name
