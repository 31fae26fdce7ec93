"""What this machine can judge, for a person to read."""

from collections.abc import Iterator

from rich.text import Text

from kernvet.core.words import counted
from kernvet.reports.text import plain
from kernvet.tools.doctor import Ability, Machine


def report(machine: Machine) -> Text:
    size = counted(machine.cores, "core"), f"{machine.memory_bytes / 2**30:.1f} GiB"
    heading = " · ".join([f"kernvet {machine.kernvet}", f"Python {machine.python}", machine.system, *size])
    lines = [line for ability in machine.abilities for line in _lines(ability)]
    return Text("\n").join([plain(heading, "bold"), Text(), *lines, Text(), _last_line(machine)])


def _lines(ability: Ability) -> Iterator[Text]:
    mark, style = ("ok", "green") if ability.ok else ("no", "bold yellow")
    yield Text.assemble((f"{mark:>6}", style), plain(f"  {ability.name:<12} {ability.summary}"))
    if ability.remedy:
        yield plain(f"{'':<21}{ability.remedy}", "dim")


def _last_line(machine: Machine) -> Text:
    if not machine.can_judge:
        return Text.assemble(("NOT READY", "bold red"), "  nothing can be judged here")
    lacking = ", ".join(ability.name for ability in machine.abilities if not ability.ok)
    return Text.assemble(("READY", "bold green"), f"  this machine can judge{f', without {lacking}' * bool(lacking)}")
