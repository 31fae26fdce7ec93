"""Rooms under Landlock: a worker stays among the machine's files and processes, and may open only its own."""

import errno
import os
import shutil
import stat
import struct
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader, all_suffixes
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from kernvet.process.sandbox import caps, installed, linux, seccomp
from kernvet.process.sandbox.rooms import EXTENSIONS, Room, Rooms, forked, remove, sow
from kernvet.process.sandbox.view import Furniture, Shared

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH, SIGNALS = 1, 1, 2
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_CHAR, MAKE_BLOCK, REFER = (1 << bit for bit in (0, 1, 2, 3, 6, 11, 13))
READ, OF_A_FILE = EXECUTE | READ_FILE | READ_DIR, EXECUTE | WRITE_FILE | READ_FILE
KNOWS_RENAMES, KNOWS_SIGNALS = 2, 6  # the versions of Linux 5.19 and 6.12
OF_THE_MACHINE = "cpuinfo meminfo stat loadavg uptime version filesystems devices modules driver sys/vm"  # in /proc
OVERRIDE_MODES = 1 << 1  # root in a container needs this capability for a mounted folder; Landlock still binds it


def version() -> int:
    """Of the kernel's interface. Raises OSError if it has none."""
    return linux.system_call(CREATE_RULESET, 0, 0, ASK_VERSION)


class Folders(Rooms):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared, tempfile.mkdtemp(prefix="kernvet-rooms-"))

    def fork(self, room: Room, then: Callable[[], object]) -> tuple[int, int]:
        worker, failure = forked(partial(_enter, self.shared, room), then)
        if failure:
            os.waitpid(worker, 0)
            raise OSError(failure)
        return worker, worker

    def _overflows(self, room: Room) -> bool:
        return caps.bytes_below(room.folder) > room.size

    def close(self) -> None:
        remove(self._folder)

    def _build(self, room: Room) -> None:
        sow(room.folder, room.furniture)
        if room.kept:
            os.symlink(room.kept, f"{room.folder}/{EXTENSIONS}")

    def _remove(self, folder: str) -> None:
        remove(folder)

    def _bytes_held(self, folder: str) -> int:
        return caps.bytes_below(folder)


def _enter(shared: Shared, room: Room) -> None:
    os.chdir(room.furniture.folders[0])
    installed.move_to(room.folder)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # its pool needs /dev/shm, which is everybody's
    linux.drop_capabilities(but=OVERRIDE_MODES)
    _restrict(shared, room)
    linux.filter_calls(seccomp.for_landlock(os.getpid(), signals=shared.landlock < KNOWS_SIGNALS))
    sys.path_hooks.insert(0, partial(_Finder, room.furniture))
    for entry in [entry for entry in sys.path_importer_cache if not shared.layout.holds(os.path.realpath(entry))]:
        del sys.path_importer_cache[entry]
    if shared.landlock < KNOWS_RENAMES:
        os.replace, os.rename = _copying(os.replace), _copying(os.rename)


def _restrict(shared: Shared, room: Room) -> None:
    handled = REFER - 1 | REFER * (shared.landlock >= KNOWS_RENAMES)
    wanted = struct.pack("QQQ", handled, 0, SIGNALS * (shared.landlock >= KNOWS_SIGNALS))
    allow = partial(_allow, rules := linux.system_call(CREATE_RULESET, wanted, len(wanted), 0))
    shown = (path for path in room.furniture.sizes if path not in room.furniture.stand_ins)
    for path in (*shared.layout.places, *shown, *(f"/proc/{name}" for name in OF_THE_MACHINE.split())):
        allow(path, READ)
    for path in shared.nodes:
        allow(path, READ_FILE | WRITE_FILE)
    for path in filter(None, (room.folder, room.kept)):
        allow(path, handled & ~(MAKE_CHAR | MAKE_BLOCK))
    os.open("/proc/self", os.O_PATH)  # held, or the kernel may forget this folder, and the rule with it
    allow("/proc/self", READ | WRITE_FILE)  # CUDA names its threads here
    linux.system_call(RESTRICT_SELF, rules, 0)
    os.close(rules)


def _allow(rules: int, path: str, rights: int) -> None:
    with suppress(FileNotFoundError, PermissionError):
        place = os.open(path, os.O_PATH)
        rights &= rights if stat.S_ISDIR(os.fstat(place).st_mode) else OF_A_FILE
        linux.system_call(ADD_RULE, rules, PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
        os.close(place)


def _copying(rename: Callable[..., None]) -> Any:
    """The first Landlock lets no file change its folder, and Triton's cache moves each into place."""

    def moved(source: str, target: str, **more: int) -> None:
        try:
            rename(source, target, **more)
        except OSError as error:
            if error.errno != errno.EXDEV or more or not os.path.isfile(source):
                raise
            rename(shutil.copyfile(source, f"{target}.{os.getpid()}"), target)
            os.unlink(source)

    return moved


# Python lists a folder to import from it, and the right to do that would hold for all below it too.


class _Finder:
    def __init__(self, furniture: Furniture, folder: str) -> None:
        self._furniture, self._folder = furniture, os.path.abspath(folder)
        try:
            os.close(os.open(self._folder, os.O_RDONLY))
        except PermissionError:
            return
        except OSError:
            pass
        raise ImportError("Python's own finder will do")

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        stem = os.path.join(self._folder, name.rpartition(".")[2])
        for path in (f"{stem}/__init__.py", *(stem + suffix for suffix in all_suffixes())):
            if not os.path.isfile(path):
                continue
            if text := self._furniture.stand_ins.get(os.path.realpath(path)):
                return spec_from_file_location(name, path, loader=_StandIn(name, path, text))
            with suppress(OSError), open(path, "rb"):
                return spec_from_file_location(name, path)
        if os.path.realpath(stem) not in self._furniture.folders:
            return None
        (namespace := ModuleSpec(name, None)).submodule_search_locations = [stem]
        return namespace


class _StandIn(SourceFileLoader):
    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, name: str) -> CodeType:
        return compile(self._text, self.path, "exec")
