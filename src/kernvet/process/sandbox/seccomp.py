"""Filters of system calls, in classic BPF."""

import errno
import os
import socket
import struct
from collections.abc import Iterable

from kernvet.process.sandbox.linux import NEW_USERS

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # as the kernel's audit names them
# Each call's number on those machines. ARM64 lacks the oldest.
NUMBERS = dict(
    entry.split("=")
    for entry in """
    add_key=248,217 bpf=321,280 chmod=90, chown=92, clone=56,220 clone3=435,435 connect=42,203 fallocate=285,47
    fanotify_init=300,262 fchmod=91,52 fchmodat=268,53 fchmodat2=452,452 fchown=93,55 fchownat=260,54 fcntl=72,25
    fremovexattr=199,16 fsetxattr=190,7 futimesat=261, inotify_add_watch=254,27 io_uring_setup=425,425 ioctl=16,29
    ioprio_set=251,30 keyctl=250,219 kill=62,129 lchown=94, lremovexattr=198,15 lsetxattr=189,6 mq_open=240,180
    mq_unlink=241,181 msgctl=71,187 msgget=68,186 msgrcv=70,188 msgsnd=69,189 open=2, openat=257,56 openat2=437,437
    perf_event_open=298,241 pidfd_send_signal=424,424 prctl=157,167 prlimit64=302,261 removexattr=197,14
    request_key=249,218 rt_sigqueueinfo=129,138 rt_tgsigqueueinfo=297,240 sched_setaffinity=203,122
    sched_setattr=314,274 sched_setparam=142,118 sched_setscheduler=144,119 semctl=66,191 semget=64,190 semop=65,193
    semtimedop=220,192 setpriority=141,140 setxattr=188,5 shmat=30,196 shmctl=31,195 shmget=29,194 socket=41,198
    socketpair=53,199 syslog=103,116 tgkill=234,131 tkill=200,130 truncate=76,45 unshare=272,97 userfaultfd=323,282
    utime=132, utimensat=280,88 utimes=235,
    """.split()  # noqa: SIM905
)
FIRST_UNKNOWN = 463  # from here on are newer ways to change a file's attributes, and the calls of the x32 ABI
SIBLING = 0x8000  # CLONE_PARENT: such a process would be in no worker's tree
NETLINK, KIND_OF_SOCKET = 16, 0xF
SET_OWNER, SET_OWNER_EX, SET_LEASE = 8, 15, 1024  # of fcntl
SET_SUBREAPER = 36
KIND_OF_IOCTL = 0xFF00
IOCTLS_OF_FILES = (0x6600, 0x5800, 0x9400, 0x8900)  # of file systems in general, of XFS, of btrfs, and of sockets

LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
NUMBER, MACHINE, ARGUMENTS = 0, 4, 16  # offsets

Step = tuple[int, int, int, int]  # the operation, the steps to skip if it holds and if not, and its operand
Rule = tuple[str, list[Step]]  # some calls, and the steps that decide them
ALLOW: Step = (RETURN, 0, 0, 0x7FFF0000)
REFUSE, UNKNOWN, IGNORE = ((RETURN, 0, 0, 0x50000 | number) for number in (errno.EPERM, errno.ENOSYS, 0))


def for_namespaces() -> bytes:
    """Other families of sockets, such as vsock, know no namespaces."""
    families = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, NETLINK)
    return _program([*_always(), ("socket", [*_if(0, families, ALLOW), REFUSE]), _fcntl(SET_LEASE)])


def for_landlock(pid: int, *, signals: bool) -> bytes:
    """What Landlock leaves open. With `signals`, it is too old to keep those from other processes."""
    streams = _if(1, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), ALLOW, mask=KIND_OF_SOCKET)
    own = _if(0, (0, pid), ALLOW)
    rules: list[Rule] = [
        ("socket socketpair", [*_if(0, [socket.AF_UNIX], *streams, REFUSE), REFUSE]),  # CUDA listens on one
        ("connect inotify_add_watch fanotify_init mq_open mq_unlink shmget shmat shmctl", [REFUSE]),
        ("semget semop semtimedop semctl msgget msgsnd msgrcv msgctl", [REFUSE]),
        # A file's attributes. Linkers and `shutil.copy` set modes that nothing here needs.
        ("chmod fchmod fchmodat fchmodat2", [IGNORE]),
        ("chown fchown lchown fchownat utime utimes futimesat utimensat truncate", [REFUSE]),
        ("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", [REFUSE]),
        ("ioctl", [*_if(1, IOCTLS_OF_FILES, REFUSE, mask=KIND_OF_IOCTL), ALLOW]),
        ("open", _without_truncating(1)),
        ("openat", _without_truncating(2)),
        ("openat2", [UNKNOWN]),
        # Other processes. A thread that is pinned cannot be told from one of them, and must not fail.
        ("prlimit64", [*own, REFUSE]),
        ("sched_setaffinity sched_setscheduler sched_setparam sched_setattr", [*own, IGNORE]),
        ("setpriority", [*_if(0, [os.PRIO_PROCESS], *_if(1, (0, pid), ALLOW), IGNORE), IGNORE]),
        ("ioprio_set", [IGNORE]),
        ("prctl", [*_if(0, [SET_SUBREAPER], *_if(1, [0], REFUSE), ALLOW), ALLOW]),  # what it disowns stays in its tree
        _fcntl(SET_LEASE, SET_OWNER, SET_OWNER_EX),
    ]
    if signals:
        rules += [("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", [*_if(0, (0, pid, -pid), ALLOW), REFUSE])]
        rules += [("pidfd_send_signal", [REFUSE])]
    return _program([*_always(), *rules])


def _always() -> list[Rule]:
    return [
        ("clone3", [UNKNOWN]),  # its flags cannot be read, and libc then uses clone
        ("add_key request_key keyctl", [REFUSE]),  # the keyring of the user's login is inherited
        ("syslog perf_event_open bpf userfaultfd io_uring_setup", [REFUSE]),  # io_uring would open sockets unseen
        ("fallocate", [(RETURN, 0, 0, 0x50000 | errno.EOPNOTSUPP)]),  # it fills a disk at one stroke
        ("clone unshare", [_load(ARGUMENTS), *_when(IF_ANY_BIT, NEW_USERS | SIBLING, REFUSE), ALLOW]),
    ]


def _fcntl(*commands: int) -> Rule:
    """A lease holds up whoever opens the file next, and a file's owner is sent signals."""
    return "fcntl", [*_if(1, commands, REFUSE), ALLOW]


def _without_truncating(flags: int) -> list[Step]:
    """Linux truncates a file that is opened only for reading, too."""
    unwritten = (os.O_TRUNC | os.O_RDONLY, os.O_TRUNC | os.O_ACCMODE)
    return [*_if(flags, unwritten, REFUSE, mask=os.O_TRUNC | os.O_ACCMODE), ALLOW]


def _program(rules: list[Rule]) -> bytes:
    machine = os.uname().machine
    steps = [_load(MACHINE), (IF_EQUAL, 1, 0, MACHINES[machine]), UNKNOWN, _load(NUMBER)]
    steps += _when(IF_AT_LEAST, FIRST_UNKNOWN, UNKNOWN)
    for names, decision in rules:
        numbers = (NUMBERS[name].split(",")[list(MACHINES).index(machine)] for name in names.split())
        steps += [step for number in filter(None, numbers) for step in _when(IF_EQUAL, int(number), *decision)]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, ALLOW))


def _if(argument: int, values: Iterable[int], *then: Step, mask: int = 2**32 - 1) -> list[Step]:
    """Of the argument's low 32 bits. `then` must decide."""
    tests = (step for value in values for step in _when(IF_EQUAL, value % 2**32, *then))
    return [_load(ARGUMENTS + 8 * argument), (AND, 0, 0, mask), *tests]


def _load(offset: int) -> Step:
    return LOAD, 0, 0, offset


def _when(test: int, operand: int, *then: Step) -> list[Step]:
    return [(test, 0, len(then), operand), *then]
