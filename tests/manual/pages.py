"""The manual's pages, as fenced blocks and the prose between them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("**/*.md"))]
OTHERS = [ROOT / "CHANGELOG.md", *ROOT.glob("examples/**/README.md"), *ROOT.glob("benchmarks/**/README.md")]
FENCED = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<kind>[^\n]*)\n(?P<text>.*?)^ *(?P=fence) *$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    kind: str
    text: str
    place: str  # page:line


def blocks(page):
    text = page.read_text()
    assert not re.search(r"^\W*(```|~~~)", prose(page), re.MULTILINE), f"{page.name} has a fence that is not understood"
    return [
        Block(found["kind"], found["text"], f"{page.name}:{len(text[: found.start()].splitlines()) + 1}")
        for found in FENCED.finditer(text)
    ]


def prose(page):
    return FENCED.sub("", page.read_text())


def section(page, title):
    """The prose under a heading of the second level, in a page of the reference."""
    text = prose(ROOT / "docs" / "reference" / page)
    return re.search(rf"^## {title}\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)[1]


def rows(text):
    """The cells of each row that starts with code."""
    lines = (line for line in text.splitlines() if line.startswith("| `"))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def code(text):
    return re.findall(r"`([^`]+)`", text)
