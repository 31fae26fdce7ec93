"""The launches and builds that failed, and whether the user's code hid one and went on without a kernel."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto

from kernvet.backends import origins


class Run(Enum):
    """What the user's code is run for."""

    SETUP = auto()  # an import or a constructor. What fails there may be a search for the kernel to use
    GIVEN = auto()  # a call on the problem's own inputs, which answers for the setup too
    OTHER = auto()  # any other call, which may rightly leave to torch what no kernel takes


class Hidden(Exception):
    """The user's code caught `error`, a kernel's failure, and no kernel took that one's place."""

    def __init__(self, error: Exception) -> None:
        super().__init__()
        self.error = error


class Attempts:
    """Of one loading of a candidate. The backends report here."""

    def __init__(self, is_refusal: Callable[[Exception], bool] = lambda error: False) -> None:
        self.run, self.wary = Run.OTHER, False
        self._is_refusal = is_refusal
        self._failures: list[Exception] = []  # in this run, since the last launch that held
        self._unanswered: list[Exception] = []  # those that the setup ended with
        self._launched: set[str] = set()  # in this run
        self._has_extension = False  # whose calls are not seen here: only a trace can tell if one did the work
        self._redone: list[Exception] = []

    def distrust(self) -> None:
        """What has run so far was the problem's, and what follows is a candidate's file."""
        self.wary, self._failures, self._has_extension = True, [], False

    def failed(self, name: str, error: Exception) -> None:
        if name not in self._launched:  # or the candidate is tuning it, and may have its result already
            self._failures.append(error)

    def launched(self, name: str) -> None:
        self._launched.add(name)
        self._failures, self._unanswered = [], []

    def built(self) -> None:
        self._has_extension = True

    def redone(self, error: Exception) -> None:
        """A trace saw torch take over from that launch, whatever other kernels ran."""
        self._redone.append(error)

    @contextmanager
    def watched(self, run: Run) -> Iterator[None]:
        """Raises Hidden, after a call."""
        self.run, self._failures, self._launched, self._redone = run, [], set(), []
        _open.append(self)
        try:
            yield
        finally:
            _open.pop()
        if run is Run.SETUP:
            self._unanswered += self._failures
        elif error := next(filter(self._counts, self._suspects()), None):
            raise Hidden(error)

    def _suspects(self) -> list[Exception]:
        earlier = self._unanswered if self.run is Run.GIVEN else []
        return self._redone + ([] if self._has_extension else self._failures + earlier)

    def _counts(self, error: Exception) -> bool:
        """A kernel may leave a size to torch, and that result is judged; but not the size that it was written for."""
        must_take_it = self.wary and self.run is Run.GIVEN
        return _is_caught_by_user(error) and (must_take_it or not self._is_refusal(error))


_open: list[Attempts] = []


def current() -> Attempts:
    """The innermost that is watched, or one that nobody reads."""
    return _open[-1] if _open else Attempts()


def _is_caught_by_user(error: BaseException) -> bool:
    """And not by an autotuner or a library. A caught exception's traceback starts at the frame that caught it."""
    return error.__traceback__ is not None and origins.owner(error.__traceback__.tb_frame) is origins.Owner.USER
