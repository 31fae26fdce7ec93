"""The system calls that Python lacks. Each raises OSError."""

import ctypes
import errno
import os
import re
import socket
import struct

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 8, 32, 4096, 16384, 1 << 18
DETACH = 2
PR_CAPBSET_READ, PR_CAPBSET_DROP = 23, 24
CAPABILITIES_V3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)
MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # as the kernel's audit names them
# Each call's number on those machines.
BARRED = {
    "add_key": (248, 217),  # the keyring of the user's login is inherited
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "perf_event_open": (298, 241),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "io_uring_setup": (425, 425),  # which would open sockets unseen
}
CLONE, UNSHARE, CLONE3, SOCKET = (56, 220), (272, 97), (435, 435), (41, 198)
SIBLING = 0x8000  # CLONE_PARENT: such a process would be in no worker's tree
NETLINK = 16
FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, NETLINK)  # vsock, for one, knows no namespaces
OTHER_ABI = 0x40000000  # x32 numbers its calls from here

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
NUMBER, MACHINE, FIRST_ARGUMENT = 0, 4, 16  # offsets

Step = tuple[int, int, int, int]  # the operation, the steps to skip if it holds and if not, and its operand
ALLOW = (RETURN, 0, 0, 0x7FFF0000)


def _call(name: str, *arguments: str | bytes | int) -> None:
    converted = (ctypes.c_ulong(each) if isinstance(each, int) else os.fsencode(each) for each in arguments)
    if getattr(_libc, name)(*converted) < 0:
        number, paths = ctypes.get_errno(), [each for each in arguments[:2] if isinstance(each, str)]
        raise OSError(number, f"{' '.join([name, *paths])}: {os.strerror(number)}")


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


def drop_capabilities() -> None:
    """With the bounding set, from which root would have them again in its next program."""
    number = 0
    while _libc.prctl(PR_CAPBSET_READ, ctypes.c_ulong(number), 0, 0, 0) >= 0:
        _call("prctl", PR_CAPBSET_DROP, number, 0, 0, 0)
        number += 1
    _call("capset", struct.pack("Ii", CAPABILITIES_V3, 0), bytes(24))


# Bars the system calls that reach past a namespace, or out of the judge's sight. The filter is classic BPF.


def program(machine: str) -> bytes:
    column = list(MACHINES).index(machine)
    steps = [_load(MACHINE), (IF_EQUAL, 1, 0, MACHINES[machine]), _fail(errno.ENOSYS), _load(NUMBER)]
    steps += _when(IF_AT_LEAST, OTHER_ABI, _fail(errno.ENOSYS))
    steps += _when(IF_EQUAL, CLONE3[column], _fail(errno.ENOSYS))  # its flags cannot be read, and libc then uses clone
    for numbers in BARRED.values():
        steps += _when(IF_EQUAL, numbers[column], _fail(errno.EPERM))
    flags = _when(IF_ANY_BIT, NEW_USERS | SIBLING, _fail(errno.EPERM))
    for numbers in (CLONE, UNSHARE):
        steps += _when(IF_EQUAL, numbers[column], _load(FIRST_ARGUMENT), *flags, ALLOW)
    families = [step for family in FAMILIES for step in _when(IF_EQUAL, family, ALLOW)]
    steps += _when(IF_EQUAL, SOCKET[column], _load(FIRST_ARGUMENT), *families, _fail(errno.EAFNOSUPPORT))
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, ALLOW))


def _load(offset: int) -> Step:
    return LOAD, 0, 0, offset


def _fail(number: int) -> Step:
    return RETURN, 0, 0, 0x50000 | number


def _when(test: int, operand: int, *then: Step) -> list[Step]:
    return [(test, 0, len(then), operand), *then]
