"""What every worker may read, and the environment that it starts with."""

import glob
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

HOME = "/tmp/kernvet-scratch"  # under bubblewrap
MOST_LINKS = 40  # in one path, as in Linux
# Of a prefix, which may also hold a project: /usr/src/app, or a checkout that is its own virtual environment.
PARTS = "bin sbin lib lib32 lib64 libexec include pyvenv.cfg *-linux-gnu compiler_compat targets nvvm"
SYSTEM = (
    "/bin /sbin /lib /lib32 /lib64 /usr/share /etc/ld.so.* /etc/alternatives /etc/localtime /etc/os-release "
    "/sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage "
    "/usr/local/cuda* /usr/local/nvidia /usr/local/cutlass /opt/rocm*"
)
FOR_ACCELERATORS = (
    "/sys/bus /sys/class /sys/dev /sys/devices /sys/module /opt/amdgpu /run/opengl-driver /run/nvidia/driver "
    "/usr/local/Ascend /etc/ascend_install.info /usr/local/neuware /opt/tops /opt/dtk* /opt/hyhal"
)
NODES = {
    "cpu": "/dev/null /dev/zero /dev/full /dev/random /dev/urandom",
    "cuda": "/dev/nvidia* /dev/nvidia-caps/* /dev/kfd /dev/mkfd /dev/dri/render* /dev/dxg",
    "npu": "/dev/davinci* /dev/devmm_svm /dev/hisi_hdc",
    "mlu": "/dev/cambricon*",
    "gcu": "/dev/gcu*",
}
TOOLKITS = ("CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH", "CUTLASS_DIR")
SEARCHED = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
NAMED = (*TOOLKITS, *SEARCHED, "PATH", "LANG", "TZ", "CC", "CXX", "MAX_JOBS", "PYTHONHOME", "PYTHONNOUSERSITE")
NAMED_TOO = ("PYTHONHASHSEED", "PYTHONUTF8", "PYTHONOPTIMIZE", "NVIDIA_TF32_OVERRIDE")
# The settings of torch and of the libraries below it, which the reference runs under too.
FAMILIES = re.compile(
    r"(LC|G?OMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|ATEN|(PY)?TORCH(INDUCTOR|DYNAMO)?|TRITON|CUDA|CUBLAS|CUDNN"
    r"|HIP|HSA|ROCR|MIOPEN|ASCEND|MLU|TOPS)_\w+"
)
WITHHELD = re.compile(
    r"TOKEN|SECRET|KEY|PASS|AUTH|CREDENTIAL|URL|(CACHE|DUMP|OVERRIDE)_(DIR|PATH)$|(TORCH|TRITON)_HOME"
)
# setuptools' editable installs are found through a table, and not on the path.
ASK_PYTHON = """import json, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
print(json.dumps([sys.path, [path for module in finders for path in getattr(module, "MAPPING", {}).values()]]))"""


# Paths as a sandbox must hold them, so that each spelling leads where it leads outside.


@dataclass
class Layout:
    places: list[str] = field(default_factory=list)  # where the paths end
    folders: list[str] = field(default_factory=list)  # that they only pass through, and the links that they follow
    links: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Layout":
        """Of those that exist. A place inside another is left to that one."""
        layout = cls()
        ends = {layout._follow(os.path.join(os.getcwd(), path)) for path in paths if os.path.exists(path)}
        for end in sorted(ends):
            layout.places += [] if layout.holds(end) else [end]
        layout.folders = sorted(folder for folder in set(layout.folders) if not layout.holds(folder))
        layout.links = {link: target for link, target in layout.links.items() if not layout.holds(link)}
        return layout

    def holds(self, real: str) -> bool:
        return any(is_within(real, place) for place in self.places)

    def _follow(self, path: str) -> str:
        real, left, followed = "/", path.split("/"), 0
        while left:
            self.folders.append(real)
            real = os.path.normpath(os.path.join(real, left.pop(0)))
            if followed < MOST_LINKS and os.path.islink(real):
                target = self.links[real] = os.readlink(real)
                real, left = "/" if target.startswith("/") else os.path.dirname(real), target.split("/") + left
                followed += 1
        return real


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


# What a worker is given.


def environment(outside: Mapping[str, str]) -> dict[str, str]:
    passed = {
        name: value
        for name, value in outside.items()
        if name in NAMED + NAMED_TOO or (FAMILIES.fullmatch(name) and not WITHHELD.search(name))
    }
    python = {"PYTHONUSERBASE": site.getuserbase(), "PYTHONDONTWRITEBYTECODE": "1"}
    python |= {"PYTHONPATH": os.pathsep.join(python_path())} if python_path() else {}
    return passed | python | at_home(HOME) | {"USER": "kernvet"}


def at_home(folder: str) -> dict[str, str]:
    """All that a worker writes goes there. Triton has looked for the home before the fork."""
    return dict.fromkeys(("HOME", "TMPDIR", "TRITON_HOME"), folder)


def move_to(folder: str) -> None:
    os.environ.update(at_home(folder))
    tempfile.tempdir = None


def python_path() -> list[str]:
    return [os.path.abspath(entry) for entry in _entries("PYTHONPATH") if entry]


def import_folders() -> list[str]:
    """On Python's path, and not shown whole."""
    return [entry for entry in (*python_path(), *_searched_by_python()[0]) if not _holds_installed(entry)]


def paths(device: str) -> list[str]:
    """None of them is a folder that holds the user's home, whatever the environment names."""
    found = [*_matches(SYSTEM), *_matches(FOR_ACCELERATORS * (device != "cpu")), *_python(), *_compilers()]
    found += [part for prefix in ("/usr", "/usr/local") for part in _parts(prefix)]
    found += [entry for name in (*TOOLKITS, *SEARCHED) for entry in _entries(name) if os.path.isabs(entry)]
    home = os.path.realpath(os.path.expanduser("~"))
    return [path for path in found if path.startswith("/usr/") or not is_within(home, os.path.realpath(path))]


def nodes(device: str) -> list[str]:
    found = _matches(f"{NODES['cpu']} {NODES.get(device.partition(':')[0], '')}")
    return sorted({path for path in found if Path(path).is_char_device()})


def _python() -> Iterator[str]:
    yield from (sys.executable, str(Path(__file__).parents[2]))
    yield from (part for prefix in (sys.prefix, sys.base_prefix, sys.base_exec_prefix) for part in _parts(prefix))
    searched, mapped = _searched_by_python()
    yield from (path + suffix for path in mapped for suffix in ("", ".py"))
    for entry in [*searched, *python_path()]:
        if _holds_installed(entry):
            yield entry
        elif entry in searched:  # an editable install, whose folder holds more than its packages
            yield from map(os.path.dirname, _matches("*/__init__.py", entry))


@cache
def _holds_installed(entry: str) -> bool:
    standard = any(is_within(entry, f"{sys.base_prefix}/{part}") for part in ("lib", "lib64"))
    return standard or entry.endswith((".egg", ".zip")) or bool(_matches("*.dist-info", entry))


@cache
def _searched_by_python() -> list[list[str]]:
    """By a new one: this process has added its script's folder, and a test runner's."""
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    asked = subprocess.run([sys.executable, "-P", "-c", ASK_PYTHON], env=bare, capture_output=True, check=True)
    return list(json.loads(asked.stdout.splitlines()[-1]))


def _compilers() -> Iterator[str]:
    chosen = [word for name in ("CC", "CXX") for word in os.environ.get(name, "").split()]
    for found in filter(None, map(shutil.which, [*chosen, "cc", "c++", "nvcc", "hipcc", "ninja"])):
        folder = Path(found).resolve().parent
        yield found
        if folder.name == "bin" and folder.parent not in (Path.home(), Path.home() / ".local"):
            yield from _parts(str(folder.parent))


def _parts(prefix: str) -> list[str]:
    return _matches(PARTS, prefix)


def _matches(patterns: str, folder: str = "") -> list[str]:
    return [path for pattern in patterns.split() for path in glob.glob(os.path.join(glob.escape(folder), pattern))]


def _entries(variable: str) -> list[str]:
    return os.environ.get(variable, "").split(os.pathsep)
