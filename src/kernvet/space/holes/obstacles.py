"""What keeps a suite from a hole that it misses by one knob, and the change that would fill it, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernvet.results import BadInput
from kernvet.space.covering.feasibility import Feasibility, Wanted, is_among
from kernvet.space.covering.levels import Level
from kernvet.space.holes.family import Family, Member
from kernvet.space.knobs import Choice, Knob
from kernvet.space.names import text_of
from kernvet.space.rules import Rule

KINDS = ("narrowed", "ruled", "short", "lacking")  # from the smallest change to the largest


@dataclass(frozen=True)
class Obstacle:
    member: int
    knob: str
    kind: str
    rules: tuple[str, ...] = ()  # what is in the way even once the knob has the level


class Obstacles:
    def __init__(self, family: Family) -> None:
        self.family = family
        self._opened: dict[tuple[Member, str, Level], tuple[str, Feasibility]] = {}

    def of(self, place: int, knob: str, wanted: Wanted) -> Obstacle:
        member = self.family.members[place]
        if knob not in member.space.knobs:
            return Obstacle(place, knob, "lacking")
        key = (member, knob, wanted[knob])
        if key not in self._opened:
            self._opened[key] = self._open(*key)
        kind, feasibility = self._opened[key]
        try:
            outcome = feasibility.ask(member.own(wanted))
        except BadInput:
            return Obstacle(place, knob, kind, ("the functions that fail on the new value",))
        if outcome.values is not None:
            return Obstacle(place, knob, kind)
        narrows = [rule for rule in outcome.blamed if rule.kind.startswith("narrow")]
        others = [f"the knob {name}" for name in sorted(outcome.touched - wanted.keys())]
        return Obstacle(place, knob, kind, tuple([f"the {rule}" for rule in narrows] or others or ["its other knobs"]))

    def _open(self, member: Member, knob: str, level: Level) -> tuple[str, Feasibility]:
        """How the knob stands to the level, and the member as it would be if the knob had it."""
        space = member.space
        if _reaches(space.knobs, knob, level):
            return "ruled", member.feasibility
        declared = space.declared[knob]
        listed = isinstance(declared, Choice) and level.key in declared.listed
        kind = "narrowed" if listed or _reaches(space.declared, knob, level) else "short"
        wider: Knob | Rule = declared
        if level.kind == "value" and (listed or kind == "short"):
            wider = Choice([level.value])
        elif kind == "short":
            forms = (form for forms in self.family.forms[knob] for form in forms)
            wider = next((form for form in forms if is_among(level, form)), declared)
        return kind, Feasibility({**space.knobs, knob: wider}, space.rules)

    def words(self, obstacle: Obstacle, levels: Sequence[Level]) -> tuple[str, str]:
        """The fault and the change, for holes that have the knob at `levels`."""
        knob, values = obstacle.knob, ", ".join(text_of(level.name) for level in levels)
        rules = " and ".join(obstacle.rules)
        if obstacle.kind == "lacking":
            default = self.family.defaults.get(knob)
            runs = f", so it runs {knob}={text_of(default.ordered[0])}" if default else ""
            return f"has no knob {knob}{runs}", f"add the knob {knob}, with {values}"
        if obstacle.kind == "ruled":
            return f"draws {knob}={values}, but not with these", f"loosen {rules}"
        change = f"let {knob} be {values}" if obstacle.kind == "narrowed" else f"extend {knob} to {values}"
        now = self.family.members[obstacle.member].space.knobs[knob]
        return _how(knob, now), change + (f", and loosen {rules}" if rules else "")


def _reaches(knobs: Mapping[str, Knob | Rule], name: str, level: Level) -> bool:
    """Whether the knob has the level anywhere, constraints aside."""
    return Feasibility(knobs, [], lambda failure: True).allows({name: level})


def _how(name: str, knob: Knob | Rule) -> str:
    if isinstance(knob, Rule):
        return f"computes {name} at {knob.place}"
    if isinstance(knob, Choice):
        return f"draws only {name}={' or '.join(map(text_of, knob.ordered))}"
    return f"draws {name} from {knob!r}"
