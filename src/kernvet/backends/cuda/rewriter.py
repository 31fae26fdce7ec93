"""Turns a preprocessed source into C++ for the CPU. Each line of the user's keeps its number, and no header changes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

GENERATED = "<kernvet>"  # the file that a compiler names for the code that we add
DEVICE = "__kernvet_device"  # what the preprocessor makes of __device__, __constant__ and __managed__
MARKER = re.compile(r'^# (\d+) "((?:\\.|[^"\\])*)"([ \d]*)$', re.MULTILINE)
NOT_CODE = re.compile(
    r"""^#.*|\bR"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+'""", re.MULTILINE
)
OPENING, CLOSING = "([{", ")]}"
WORDS_OF_TYPES = re.compile(r"const|volatile|(un)?signed|char|short|int|long|float|double|bool|void|struct|typename")
MEMBER = r"(?:\.|->)\s*"
# Tensors "on the GPU" are on the CPU. What a source keeps for the CPU goes to a device that no tensor is on.
DEVICES = {
    rf"({MEMBER})(?:type\s*\(\s*\)\s*\.\s*)?is_cuda(?=\s*\(\s*\))": r"\1is_cpu",
    rf"({MEMBER})is_cpu(?=\s*\(\s*\))": r"\1is_xla",
    rf"({MEMBER})cuda(?=\s*\(\s*\))": r"\1cpu",
    rf"({MEMBER})cpu(?=\s*\(\s*\))": r"\1clone",
    r"\bkCUDA\b": "kCPU",
    r"\b((?:DeviceType|DispatchKey|Backend)\s*::\s*(?:Autograd|Autocast)?)CUDA\b": r"\1CPU",
    r"(\bDispatchKey\s*::\s*(?:Autograd|Autocast)?)CPU\b": r"\1XLA",
    r"([=!]=\s*(?:\w+\s*::\s*)*(?:k|DeviceType::))CPU\b": r"\1XLA",
    r"(\btorch\s*::\s*)cuda(?=\s*::\s*(?:is_available|device_count|synchronize)\b)": r"\1emulated_cuda",
    # runtime/tensors.cpp hears of the typed calls
    rf"(?<!storage\(\))({MEMBER})((?:const_|mutable_)?data_ptr)(?=\s*\(\s*\))": r"\1template \2<void>",
    rf"({MEMBER}(?:template\s+)?)data(?=\s*<[\w:\s]+>\s*\(\s*\))": r"\1data_ptr",
    r"(\bcudaLaunchKernel\s*\()\s*\(\s*(?:const\s+)?void\s*\*\s*\)": r"\1",
}


@dataclass
class Source:
    """`code` is `text` with all but the user's code blanked: headers, directives and the insides of literals."""

    text: str
    code: str = ""

    def __post_init__(self) -> None:
        self._edits: list[tuple[int, int, str]] = []
        self.code = "".join(NOT_CODE.sub(_blank, part) if own else " " * len(part) for part, own in self.parts())

    def parts(self) -> Iterator[tuple[str, bool]]:
        start, is_users = 0, False
        for marker in MARKER.finditer(self.text):
            yield self.text[start : marker.start()], is_users
            start, is_users = marker.start(), "3" not in marker[3]
        yield self.text[start:], is_users

    def files(self) -> dict[str, bool]:
        """With whether each is the user's."""
        return {marker[2]: "3" not in marker[3] for marker in MARKER.finditer(self.text)}

    def line(self, file: str, number: int) -> str:
        """Its code."""
        markers = list(MARKER.finditer(self.text))
        for marker, following in zip(markers, [*markers[1:], None], strict=True):
            if marker[2] == file and int(marker[1]) <= number:
                lines = self.code[marker.end() + 1 : following and following.start()].split("\n")
                if (found := "".join(lines[number - int(marker[1]) :][:1])).strip():
                    return found
        return ""

    def replace(self, start: int, end: int, new: str) -> None:
        old = self.text[start:end]
        self._edits.append((start, end, new + self.resumption(end) if "\n" in old + new else new))

    def resumption(self, position: int) -> str:
        """The marker after which the text goes on where it was."""
        start = position
        while not (marker := MARKER.match(self.text, start := self.text.rfind("\n# ", 0, start) + 1)):
            start -= 1
        return f'\n# {int(marker[1]) + self.text.count(chr(10), marker.end() + 1, position)} "{marker[2]}"\n'

    def edited(self) -> str:
        pieces, done = list[str](), 0
        for start, end, new in sorted(self._edits):
            if start >= done:
                pieces, done = [*pieces, self.text[done:start], new], end
        return "".join([*pieces, self.text[done:]])

    def closing(self, opening: int) -> int:
        """Raises StopIteration where the brackets do not match, which the compiler will say."""
        return next(at for at, letter, depth in _depths(self.code, opening) if letter in CLOSING and not depth)

    def find(self, letters: str, start: int) -> int:
        """The next of these that is in no bracket."""
        return next(at for at, letter, depth in _depths(self.code, start) if letter in letters and not depth)

    def statement_start(self, position: int) -> int:
        start = max(self.code.rfind(letter, 0, position) for letter in ";{}") + 1
        return position - len(self.code[start:position].lstrip())


def _blank(found: re.Match[str]) -> str:
    inside = re.sub(r"[^\n]", " ", found[0])
    return inside if found[0].startswith("#") else f'"{inside[2:]}"'


def _depths(code: str, start: int = 0, angles: bool = False) -> Iterator[tuple[int, str, int]]:
    """Each letter, with the brackets around it. `angles` are those of templates, and count only outside the others."""
    depth = inside = 0
    for at in range(start, len(code)):
        letter = code[at]
        depth -= letter in CLOSING
        inside -= angles and not depth and letter == ">"
        yield at, letter, depth + inside
        depth += letter in OPENING
        inside += angles and not depth and letter == "<"


def _outermost(code: str) -> str:
    """With what is in brackets blanked."""
    return "".join(" " if depth else letter for _, letter, depth in _depths(code, angles=True))


def functions(source: Source) -> Iterator[tuple[str, str, str]]:
    """The name, head and body of each that is in no other. A declaration's body is empty."""
    at = 0
    while found := re.compile(r"\)\s*(?:(?:const|noexcept)\s*)*[{;]").search(source.code, at):
        opening = found.end() - 1
        head, at = source.code[source.statement_start(opening) : opening], found.end()
        with suppress(StopIteration):
            at = source.closing(opening) + 1 if found[0].endswith("{") else at
            yield next(_calls(head))[1], head, source.code[found.end() : at]


def variables(source: Source) -> Iterator[tuple[str, str]]:
    """The name and declaration of each that is in no function, class or namespace, with its values left out."""
    outside = "".join(" " if depth else letter for _, letter, depth in _depths(" ".join(source.code.split())))
    for statement in (f"{part.rpartition('}')[2]};" for part in re.sub(r"=[^,;]*", "", outside).split(";")):
        is_typed = re.match(r" *[\w:]+[ *&<]+[\w:]", statement)  # unlike what follows a `typedef struct {...}`
        if is_typed and not re.search(r"[({]|\b(?:typedef|using|namespace|template|struct|class|enum)\b", statement):
            yield from ((name, statement) for name in re.findall(r"(?<=[ *&,])(\w+) ?(?=[\[,;])", statement))


def _calls(head: str) -> Iterator[re.Match[str]]:
    """The first is the function's own name and bracket."""
    return (call for call in re.finditer(r"(\w+|>)\s*\(", _outermost(head)) if not re.fullmatch(r"__\w+__", call[1]))


def rewrite(text: str, is_cuda: bool) -> str:
    source = Source(text := text.replace(DEVICE, ""))
    for pattern, new in DEVICES.items():
        for found in re.finditer(pattern, source.code):
            source.replace(*found.span(), found.expand(new))
    for found in re.finditer(r'" {4,6}"', source.code):
        if re.fullmatch(r'"cuda(:\d)?"', text[slice(*found.span())]):
            source.replace(*found.span(), '"cpu"')
    for pattern, step in STEPS.items() if is_cuda else ():
        source = Source(source.edited())
        for number, found in enumerate(re.finditer(pattern, source.code)):
            with suppress(StopIteration):
                step(source, found, number)
    return source.edited()


def _assembly(source: Source, found: re.Match[str], number: int) -> None:
    """Only a kernel that reaches it is not emulated. An empty one is for the compiler alone."""
    end = source.closing(found.end() - 1) + 1
    if not re.match(r'\s*""\s*[:)]', source.text[found.end() : end]):
        source.replace(found.start(), end, '::kernvet::not_emulated("inline PTX")')


def _shared_arrays(source: Source, found: re.Match[str], number: int) -> None:
    """The compiler works out each type, and the name becomes a reference to storage that has margins."""
    start, end = source.statement_start(found.start()), source.find(";", found.end())
    needless = r"\b(?:__shared__|static)\b|\balignas\s*\((?:[^()]|\([^()]*\))*\)"  # the storage is aligned
    declaration = re.sub(needless, lambda words: " " * len(words[0]), source.code[start : end + 1])
    outside = _outermost(declaration)
    names = list(re.finditer(r"\b[A-Za-z_]\w*(?=\s*(?:[\[,;]|__attribute__\s*\(\s*\)\s*[,;]))", outside))
    if "=" in outside or not names:  # nvcc rejects these too
        return
    if re.search(r"\bextern\b", outside):
        for name in reversed(names):  # two declarations of one name must agree, as they must for nvcc
            declaration = f"{declaration[: name.start()]}shared_{declaration[name.start() :]}"
        uses = "static auto& {0} = reinterpret_cast<decltype(shared_{0})&>(::kernvet::dynamic_shared);"
    else:
        declaration = f"struct kernvet_{number} {{ {declaration} }};"
        uses = (
            "static ::kernvet::Shared<decltype(kernvet_{1}::{0})> kernvet_{1}_{0}; "
            "static constexpr auto& {0} = kernvet_{1}_{0}.value; "
            'const int kernvet_{1}_{0}_is_declared = kernvet_{1}_{0}.declare("{0}");'
        )
    source.replace(start, end + 1, " ".join([declaration, *(uses.format(name[0], number) for name in names)]))


def _launches(source: Source, found: re.Match[str], number: int) -> None:
    """`kernel<<<shape>>>(arguments)` becomes `kernel(arguments), launch(shape)`."""
    ends = re.compile(r">\s*>\s*>\s*\(")
    outside = (at for at, letter, depth in _depths(source.code, found.end()) if not depth and letter == ">")
    end = next(filter(None, (ends.match(source.code, at) for at in outside)))
    last = source.closing(end.end() - 1) + 1
    source.replace(found.start(), end.end() - 1, "")
    shape = " ".join(source.code[found.end() : end.start()].split())
    source.replace(last, last, f"{source.resumption(found.start())}, ::kernvet::launch({shape})")


def _kernels(source: Source, found: re.Match[str], number: int) -> None:
    """The body becomes a lambda of the same parameters, which the function hands to the runtime."""
    source.replace(*found.span(), "__attribute__((noipa))")
    start, opening = source.statement_start(found.start()), source.find("{;", found.end())
    if source.code[opening] == ";":
        return
    first, end = found.end() + next(_calls(source.code[found.end() : opening])).end(), source.closing(opening) + 1
    parameters = dict(_parameters(source.code[first : source.closing(first - 1)]))
    bounds = re.search(r"__launch_bounds__\s*\(", source.code[start:opening])
    most = source.code[start + bounds.end() : source.closing(start + bounds.end() - 1)] if bounds else ""
    declared, passed = ", ".join(parameters.values()), "".join(f", {name}" for name in parameters)
    call = " ".join(f'::kernvet::record(__func__, {{{most}}}, "{" ".join(parameters)}", []({declared})'.split())
    # nvcc allows no array of variable length in a kernel.
    source.replace(opening, opening, f'{{\n#pragma GCC diagnostic error "-Wvla"\n# 1 "{GENERATED}"\n{call}')
    source.replace(end, end, f'\n# 1 "{GENERATED}"\n{passed});\n#pragma GCC diagnostic ignored "-Wvla"\n}}')


def _parameters(code: str) -> Iterator[tuple[str, str]]:
    """Those that have a name, each with its declaration."""
    for part in re.finditer(r"[^,]+", _outermost(code)):
        outside = part[0].partition("=")[0]
        declaration = code[part.start() :][: len(outside)]
        words = [word for word in re.findall(r"(?:\w+\s*(?:<\s*>\s*)?::\s*)*\w+", outside) if word != "const"]
        if pointer := re.search(r"\(\s*[*&]\s*(?:const\s+)?(\w+)\s*\)\s*[(\[]", declaration):
            yield pointer[1], declaration
        elif len(words) > 1 and words[-1].isidentifier() and not WORDS_OF_TYPES.fullmatch(words[-1]):
            yield words[-1] + "..." * ("..." in outside), declaration


def _bounds(source: Source, found: re.Match[str], number: int) -> None:
    source.replace(found.start(), source.closing(found.end() - 1) + 1, "")


STEPS = {
    r"\b(?:__)?asm(?:__)?\b[\s\w]*\(": _assembly,
    r"\b__shared__\b": _shared_arrays,
    r"(?<!operator)<<\s*<": _launches,
    r"\b__global__\b": _kernels,
    r"\b__launch_bounds__\s*\(": _bounds,
}
