import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernvet.runtime import vault as module
from kernvet.runtime.vault import LEAST_CHARGE, Vault

SECRET, CONTENT = b"s" * 32, b"the expected values " * 10


def name(number):
    return f"{number:064x}"


@pytest.fixture
def vault(tmp_path, monkeypatch):
    """Has room for eight small entries."""
    monkeypatch.setattr(module, "BOUND", 8 * LEAST_CHARGE)
    made = Vault(tmp_path / "a é" / "entries")
    assert made.is_writable()
    return made


def test_only_its_secret_opens_an_entry(vault):
    vault.write(name(0), SECRET, CONTENT)
    assert vault.read(name(0), SECRET) == CONTENT
    assert vault.read(name(0), b"t" * 32) is None and vault.read(name(1), SECRET) is None
    assert b"expected" not in (vault.folder / name(0)).read_bytes()
    assert not any(path.stat().st_mode & 0o077 for path in (vault.folder, vault.folder / name(0)))


def test_a_torn_or_changed_entry_is_a_miss(vault):
    vault.write(name(0), SECRET, CONTENT)
    stored = (path := vault.folder / name(0)).read_bytes()
    flipped = [stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] for at in range(len(stored))]
    for damaged in (b"", stored[:10], stored[:-1], stored + b"\0", *flipped):
        path.write_bytes(damaged)
        assert vault.read(name(0), SECRET) is None
    path.unlink()
    os.mkfifo(path)
    assert vault.read(name(0), SECRET) is None
    vault.write(name(0), SECRET, CONTENT)
    assert vault.read(name(0), SECRET) == CONTENT


def test_what_was_used_longest_ago_makes_room(vault):
    (vault.folder / "notes.txt").touch()
    for number in range(8):
        vault.write(name(number), SECRET, CONTENT)
        os.utime(vault.folder / name(number), (number, number))
    vault.read(name(0), SECRET)
    vault.write(name(8), SECRET, CONTENT)
    assert [number for number in range(9) if vault.has(name(number))] == [0, 3, 4, 5, 6, 7, 8]
    assert (vault.folder / "notes.txt").exists()


def test_the_bound_holds_for_writers_at_once_and_after_a_kill(vault):
    def work(number):
        content = bytes([number % 20]) * 2 * LEAST_CHARGE
        vault.write(name(number % 20), SECRET, content)
        return vault.read(name(number % 20), SECRET) in (None, content)

    (vault.folder / "draft").write_bytes(bytes(module.BOUND))
    (vault.folder / "tally").write_text("torn")
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(80)))
    assert 2 * LEAST_CHARGE < sum(path.stat().st_size for path in vault.folder.iterdir()) <= module.BOUND


def test_a_disk_that_fails_or_a_held_lock_costs_only_the_entry(vault, monkeypatch):
    with open(vault.folder / "tally", "w") as tally:
        fcntl.flock(tally, fcntl.LOCK_EX)
        vault.write(name(0), SECRET, CONTENT)
    opened = vault._open
    monkeypatch.setattr(vault, "_open", lambda *how: open("/dev/full", "wb", 0) if "draft" in how else opened(*how))  # noqa: SIM115
    vault.write(name(1), SECRET, CONTENT)
    assert os.listdir(vault.folder) == ["tally"]
    nowhere = Vault(vault.folder / "tally" / "entries")
    nowhere.write(name(0), SECRET, CONTENT)
    assert not nowhere.is_writable() and nowhere.read(name(0), SECRET) is None
