"""Whether NEW answered the question that BASE put, for one case on one platform."""

from collections.abc import Iterator, Sequence

from kernvet.records.attempts import FAULTY, JUDGED, NOT_RUN, Attempt
from kernvet.records.terms import easier, weaker

CPU = "CPU"  # how its name starts


def changed_knobs(base: Attempt, new: Attempt) -> list[str]:
    """A knob that only one side has changes nothing: adding one leaves the others' draws where they were."""
    if base.knobs == new.knobs and base.values == new.values:
        return []
    after = new.config
    return [f"{k}={value} to {after[k]}" for k, value in base.config.items() if k in after and after[k] != value]


def passes_again(base: Attempt, new: Attempt) -> bool:
    alike = base.device == new.device and base.values == new.values and base.knobs == new.knobs
    return alike and base.verdict == new.verdict == "pass" and not weaker(base.terms, new.terms)


def gap(base: Sequence[Attempt], new: Sequence[Attempt]) -> str | None:
    """Why NEW cannot speak for the case, if it cannot."""
    asked = [attempt for attempt in base if attempt.verdict in JUDGED]
    answers = [attempt for attempt in new if attempt.verdict in JUDGED]
    if not answers:
        return _unjudged(base, new, bool(asked))
    for question in asked:
        if all(_doubt(question, answer) for answer in answers):
            return _doubt(question, answers[0])
    return None


def _unjudged(base: Sequence[Attempt], new: Sequence[Attempt], lost: bool) -> str | None:
    """Nothing is lost by a case that is as unjudged as it was, or by a new one that a gate excludes."""
    if not new:
        return "NEW does not have it"
    before = {attempt.verdict for attempt in base} - {NOT_RUN} or {"skipped"}
    news = [attempt for attempt in new if lost or attempt.verdict not in before]
    if not news or (not lost and len(news) < len(new)):
        return None
    return news[0].reason if news[0].verdict == NOT_RUN else f"{news[0].verdict}: {news[0].reason or 'no reason given'}"


def _doubt(base: Attempt, new: Attempt) -> str | None:
    if changed := changed_knobs(base, new):
        return f"its config changed: {', '.join(changed)}"
    if new.verdict in FAULTY:
        return None
    doubts = list(weaker(base.terms, new.terms))
    if base.verdict in FAULTY:
        doubts = doubts or list(_missed(base, new))
    elif new.device.startswith(CPU) and base.device and not base.device.startswith(CPU):
        doubts.append(f"on {new.device} and not {base.device}")
    return f"judged only {'; '.join(doubts)}" if doubts else None


def _missed(base: Attempt, new: Attempt) -> Iterator[str]:
    """A pass mends a failure only where the failure would have shown."""
    if new.device != base.device and new.device and base.device:
        yield f"on {new.device} and not {base.device}"
    if new.seed != base.seed:
        yield f"with seed {new.seed}, where it failed with {base.seed}"
    if cut := [f"{name}={size}" for name, size in (new.cut or {}).items() if size != (base.cut or {}).get(name)]:
        yield f"reduced to {', '.join(cut)}"
    if base.failure and (absent := base.failure.needs - new.terms.ran):
        yield f"without {', '.join(sorted(absent))}, which found the failure"
    yield from easier(base.terms, new.terms, base.failure.verdict if base.failure else base.verdict)
