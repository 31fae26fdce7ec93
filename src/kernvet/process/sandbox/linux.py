"""The system calls that Python lacks. Each raises OSError."""

import ctypes
import os
import re
import struct

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 8, 32, 4096, 16384, 1 << 18
DETACH = 2
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_FILTER = 22, 38, 2
CAPABILITIES_V3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: str | bytes | int) -> int:
    converted = (ctypes.c_ulong(each) if isinstance(each, int) else os.fsencode(each) for each in arguments)
    if (returned := getattr(_libc, name)(*converted)) < 0:
        number, paths = ctypes.get_errno(), [each for each in arguments[:2] if isinstance(each, str)]
        raise OSError(number, f"{' '.join([name, *paths])}: {os.strerror(number)}")
    return int(returned)


def system_call(number: int, *arguments: bytes | int) -> int:
    return _call("syscall", number, *arguments)


def is_at_least(*version: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= version


def unshare(kinds: int) -> None:
    _call("unshare", kinds)


def join(namespace: int, kind: int) -> None:
    _call("setns", namespace, kind)


def mount(kind: str, place: str, flags: int = 0, options: str = "") -> None:
    _call("mount", kind, place, kind, flags | NO_SUID | NO_DEVICES, options)


def bind(source: str, place: str) -> None:
    _call("mount", source, place, 0, BIND | RECURSIVE, 0)


def seal(place: str) -> None:
    """Make one mount read-only. The flags that it came with cannot be dropped, so they are given again."""
    kept = os.statvfs(place).f_flag & (NO_SUID | NO_DEVICES | NO_EXEC)
    _call("mount", "none", place, 0, REMOUNT | BIND | READ_ONLY | kept, 0)


def unmount(place: str) -> None:
    _call("umount2", place, DETACH)


def ignore_later_mounts() -> None:
    """One that the machine makes below a read-only folder would arrive writable."""
    _call("mount", "none", "/", 0, PRIVATE | RECURSIVE, 0)


def change_root(root: str) -> None:
    """Unlike after `chroot`, the old one is gone."""
    os.chdir(root)
    _call("pivot_root", ".", ".")
    unmount(".")


def drop_capabilities(but: int = 0) -> None:
    """For good: with no new privileges, root does not have them again in its next program."""
    _call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header, held = struct.pack("Ii", CAPABILITIES_V3, 0), ctypes.create_string_buffer(24)
    _call("capget", header, ctypes.addressof(held))
    kept = but & struct.unpack_from("I", held)[0]
    _call("capset", header, struct.pack("II16x", kept, kept))


def filter_calls(program: bytes) -> None:
    steps = ctypes.create_string_buffer(program)
    _call("prctl", PR_SET_SECCOMP, SECCOMP_FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(steps)), 0, 0)
