import re
import shutil
from contextlib import chdir
from xml.etree import ElementTree

import pytest

from kernvet.core.options import Options
from kernvet.judge import replay
from kernvet.judge.session import Session

from . import picture
from .pages import PAGES, Block, blocks
from .reader import Reader, clear, shape


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A session of its own, since a session finds relative paths from the folder in which it started."""
    folder = tmp_path_factory.mktemp("manual")
    with Session(Options(device="cpu")) as session:
        with chdir(folder):
            session.start()
        yield session, folder


@pytest.fixture
def reader(desk, root, monkeypatch):
    session, folder = desk
    clear(folder, root)
    session.forget()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    return lambda page: Reader(session, page)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_every_block_does_what_the_page_says(reader, page):
    following = reader(page.name)
    for block in blocks(page):
        try:
            following.follow(block)
        except BaseException as error:
            error.add_note(f"in the block at {block.place}")
            raise
    assert not following.unused, "no command uses this file"


def test_the_picture_shows_todays_report(reader, desk):
    def words(svg):
        """But for the platform, which ends the first line."""
        lines = (text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text"))
        return shape(" ".join(re.sub("·.*", "", line) for line in lines))

    shutil.copytree(picture.FOLDER, desk[1], dirs_exist_ok=True)
    assert words(picture.drawn(desk[0])) == words(picture.PICTURE.read_text(encoding="utf-8")), picture.__doc__


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("", "kernvet --help"),
        ("text", "kernvet --help"),
        ("python", "assert False"),
        ("sh", "make test"),
        ("sh", "kernvet check nowhere.py kernel.py"),
        ("sh", "kernvet --help  # exits 1"),
        ("sh", "python benchmarks/detection.py --no-such-flag"),
        ("console", "$ kernvet --version\nkernvet, edition 1"),
    ],
)
def test_a_block_that_is_untrue_or_unknown_fails(reader, kind, text):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        reader("page.md").follow(Block(kind, text, "page.md:1"))
