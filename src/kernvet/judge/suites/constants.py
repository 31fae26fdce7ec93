"""Configs whose right answer is a constant, as a softmax over one column is.

By itself such a problem proves nothing. In a suite it is an edge that the kernel must get right, and the other cases
show that the kernel computes something.
"""

from kernvet.contracts.comparison import WIDEST_BLUR
from kernvet.judge import doubts
from kernvet.judge.account import Account

NOTE = "the right answer does not depend on the inputs at this config; the suite has cases where it does"


def alone(account: Account) -> bool:
    """Whether nothing else stands between the account and a pass."""
    given = [outcome for outcome in account.outcomes if outcome.case.probe == "given"]
    blurs = [blur for outcome in given if outcome.comparison for blur in outcome.comparison.blur.values()]
    return (
        all(outcome.held for outcome in given)
        and max(blurs, default=0.0) <= WIDEST_BLUR
        and bool(doubts.doubt(given, []))
        and not account.unmet
    )
