"""Bars the system calls that reach past a namespace, or out of the judge's sight. The filter is classic BPF."""

import errno
import socket
import struct

from kernvet.runtime.sandbox.linux import NEW_USERS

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
