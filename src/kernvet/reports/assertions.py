"""What `pytest --kernvet` says of one test, and of a run's tolerances."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rich.text import Text

from kernvet.core.result import Allowance, Assertion, Result, Verdict
from kernvet.core.words import counted
from kernvet.reports.terminal import evidence_of
from kernvet.reports.text import paragraphs, plain

LOOSE = 10.0  # times what rounding needs, at a value of typical size
LISTED = 12  # tolerances of each kind, unless all are asked for
LISTED_FINDINGS = 4  # of one test
AGREEMENT = (
    "Sides in agreement are equal up to their last rounding. With no reference, a fault that both have is not seen"
)


def account(result: Result) -> Text:
    """Empty if there is nothing to add to the test's own outcome."""
    shown = result.findings[:LISTED_FINDINGS]
    blocks = [
        [plain(f"{found.verdict}: {found.message}"), *evidence_of(found)[2:]] for found in shown
    ]  # less its own heading
    return paragraphs([*blocks, [plain(_too_tight(a)) for a in result.assertions if _is_right_and_failed(a)]])


def _is_right_and_failed(assertion: Assertion) -> bool:
    return assertion.verdict is Verdict.PASS and not assertion.held


def _too_tight(assertion: Assertion) -> str:
    allowance, told = assertion.allowance, f"{assertion.path}:{assertion.line}: the kernel is right"
    told += f" for {assertion.precision} arithmetic" if assertion.precision else ""
    if allowance is None:
        return f"{told}: it differs from the reference only as rounding, or another choice among ties, can make it"
    return f"{told}, and the tolerance is too tight: {_given(allowance)}, where rounding needs {_needed(allowance)}"


def _given(allowance: Allowance) -> str:
    return f"atol={allowance.atol:.3g}, rtol={allowance.rtol:.3g}"


def _needed(allowance: Allowance) -> str:
    return f"atol={allowance.needed_atol:g}, rtol={allowance.needed_rtol:g}"


@dataclass
class Site:
    """One tolerance at one line, for one dtype, over all the tests that reach it."""

    place: str
    dtype: str
    allowance: Allowance  # the most that any of them needs, and the least that passes in any
    sizes: tuple[float, float]  # the least and the greatest typical value
    count: int = 1

    def add(self, other: Allowance) -> None:
        own, self.count = self.allowance, self.count + 1
        most = {name: max(vars(own)[name], vars(other)[name]) for name in ("needed_atol", "needed_rtol", "too_tight")}
        least = {name: min(vars(own)[name], vars(other)[name]) for name in ("factor", "offset", "zeros_pass")}
        self.allowance = replace(own, **most, **least)
        self.sizes = min(self.sizes[0], other.size), max(self.sizes[1], other.size)

    @property
    def looseness(self) -> float:
        pair = self.allowance
        return min((pair.atol + pair.rtol * s) / (pair.needed_atol + pair.needed_rtol * s) for s in self.sizes)


@dataclass
class Tally:
    tests: Counter[Verdict] = field(default_factory=Counter)
    verdicts: Counter[Verdict] = field(default_factory=Counter)  # of the assertions
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # a place for each reason
    sites: dict[tuple[str, str, float, float], Site] = field(default_factory=dict)
    agreeing: int = 0  # of those that passed, the ones with no reference
    races: set[str] = field(default_factory=set)  # that failed no test
    silent: int = 0  # tests in which no comparison was found
    first_silent: str = ""  # by name

    def add(self, result: Result) -> None:
        self.tests[result.verdict] += 1
        self.races.update(result.notes if result.assertions and not result.findings else ())
        if result.verdict is Verdict.INCONCLUSIVE and not result.assertions:
            self.silent, self.first_silent = self.silent + 1, min(result.id, self.first_silent or result.id)
        for assertion in result.assertions:
            place, dtype = f"{assertion.path}:{assertion.line}", assertion.dtype or ""
            self.verdicts[assertion.verdict] += 1
            self.agreeing += assertion.agrees
            if assertion.verdict is Verdict.INCONCLUSIVE:
                self.reasons[assertion.message] += 1
                self.examples[assertion.message] = min(place, self.examples.get(assertion.message, place))
            elif allowance := assertion.allowance:
                if site := self.sites.get(key := (place, dtype, allowance.atol, allowance.rtol)):
                    site.add(allowance)
                else:
                    self.sites[key] = Site(place, dtype, allowance, (allowance.size, allowance.size))


def summary(tally: Tally, whole: bool) -> Text:
    sites = sorted(tally.sites.values(), key=lambda site: (-site.looseness, site.place, site.dtype))
    tight = [site for site in reversed(sites) if site.allowance.too_tight]
    loose = [site for site in sites if site.looseness >= LOOSE and not site.allowance.too_tight]
    of = f"of {counted(len(sites), 'tolerance')}"
    return paragraphs(
        [
            list(_listed(f"Too tight for a right kernel: {len(tight)} {of}", tight, whole)),
            list(_listed(f"At least {LOOSE:g} times looser than rounding needs: {len(loose)} {of}", loose, whole)),
            [
                plain(f"Right with the one timing that ran: {race}")
                for race in sorted(tally.races)[: None if whole else 1]
            ],
            list(_counts(tally)),
        ]
    )


def _listed(heading: str, sites: Sequence[Site], whole: bool) -> Iterator[Text]:
    if sites:
        yield plain(heading)
    for site in sites if whole else sites[:LISTED]:
        pair, times = site.allowance, "" if site.allowance.too_tight else f", {site.looseness:,.0f} times too loose"
        yield plain(f"  {site.place}  {site.dtype}, {counted(site.count, 'comparison')}")
        yield plain(f"    has     {_given(pair)}{times}")
        yield plain(f"    needs   {_needed(pair)}")
        if not pair.too_tight:
            zeros = "an output of all zeros; " * pair.zeros_pass
            yield plain(f"    passes  {zeros}every value times 1 +/- {pair.factor:.2g}, or +/- {pair.offset:.2g}")
    if not whole and len(sites) > LISTED:
        yield plain(f"  and {len(sites) - LISTED:,} more, which -v lists")


def _counts(tally: Tally) -> Iterator[Text]:
    right, unjudged, total = tally.verdicts[Verdict.PASS], tally.verdicts[Verdict.INCONCLUSIVE], tally.verdicts.total()
    ran = counted(tally.tests.total() - tally.tests[Verdict.SKIPPED], "test")
    agreeing = f"{tally.agreeing:,} in agreement, " * bool(tally.agreeing)
    told = f"{right - tally.agreeing:,} within rounding, {agreeing}{total - right - unjudged:,} wrong"
    yield plain(f"{counted(total, 'comparison')} in {ran}: {told}, {unjudged:,} not judged")
    for reason, count in sorted(tally.reasons.items(), key=lambda item: (-item[1], item[0])):
        yield plain(f"  {count:>5,}  {reason} (as at {tally.examples[reason]})")
    if tally.agreeing:
        yield plain(AGREEMENT)
    if tally.silent:
        yield plain(f"{counted(tally.silent, 'test')} reached no comparison of tensors (as {tally.first_silent})")
