"""Which of a problem's shortcuts are tried."""

from collections.abc import Sequence

from kernvet.oracle.audit.shortcut import Shortcut
from kernvet.oracle.client import Unable

TOTAL_LOAD = 64.0  # for all parameters together, where 1 is the largest problem that is judged as given
LEAST_PARAMETERS = 16


def chosen(shortcuts: list[Shortcut], only: Sequence[str], load: float) -> tuple[list[Shortcut], str]:
    """With what was left out, if anything. All that `only` names is tried. Raises Unable."""
    if only:
        named = [shortcut for shortcut in shortcuts if {shortcut.kind, shortcut.name} & set(only)]
        absent = [name for name in only if not any(name in (shortcut.kind, shortcut.name) for shortcut in named)]
        lacking = f"the problem offers no shortcut {absent[0]}" if absent else ""
        if not named:
            raise Unable(lacking)
        return named, lacking
    names = list(dict.fromkeys(shortcut.name for shortcut in shortcuts if shortcut.kind == "parameter"))
    count = max(LEAST_PARAMETERS, int(TOTAL_LOAD / load)) if load else len(names)
    if count >= len(names):
        return shortcuts, ""
    kept = {names[at * (len(names) - 1) // (count - 1)] for at in range(count)}  # from the first layer to the last
    untried = f"only {count} of {len(names)} parameters were tried, to save time; --only parameter tries them all"
    return [shortcut for shortcut in shortcuts if shortcut.kind != "parameter" or shortcut.name in kept], untried
