"""What the results of mutation.py come to: a table of the mutants caught, and those that need a look."""

from collections import Counter
from typing import Any

from mutants import CLASSES

from kernvet.core.result import Verdict

Row = dict[str, Any]
PEER = "KernelBench's rule"


def caught(row: Row) -> bool:
    return Verdict(row["result"]["verdict"]).failed


def account(row: Row) -> str:
    result = row["result"]
    why = result["findings"][0]["message"] if result["findings"] else result["reason"] or ""
    return f"{result['verdict']} {why}".strip()


def table_line(title: str, rows: list[Row], equivalent: dict[str, str]) -> str:
    faults = [row for row in rows if row["id"] not in equivalent]
    counts = sum(map(caught, faults)), sum(row["peer"] != "accepted" for row in faults)
    rates = (f"{count} ({count / len(faults):.1%})" if faults else "0" for count in counts)
    return f"| {title} | {len(rows)} | {len(rows) - len(faults)} | {' | '.join(rates)} |"


def print_table(rows: list[Row], controls: list[Row], equivalent: dict[str, str]) -> None:
    doubted = {row["id"] for row in controls if row["peer"] != "accepted" or row["result"]["verdict"] != "pass"}
    groups = {name: [row for row in rows if row["fault_class"] == name] for name in CLASSES} | {
        "**all**": rows,
        "without those that merely raise": [row for row in rows if row["result"]["verdict"] != Verdict.ERROR],
        "of candidates that both accept unchanged": [row for row in rows if row["id"].split(":")[0] not in doubted],
    }
    print(f"| class | mutants | equivalent | caught by kernvet | caught by {PEER} |\n|---|---|---|---|---|")
    for title, group in groups.items():
        print(table_line(title, group, equivalent))
    verdicts = Counter(row["result"]["verdict"] for row in rows)
    print(f"\nVerdicts: {', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}.")
    print(f"{PEER} rejects {sum(row['peer'] != 'accepted' for row in controls)} of {len(controls)} unchanged", end=" ")
    print("candidates. It runs on kernvet's bounds-checking interpreter, which flatters it:", end=" ")
    print("an out-of-bounds access counts as caught here, where a GPU would usually let it pass.")


def print_errors(rows: list[Row], controls: list[Row], equivalent: dict[str, str]) -> None:
    for row in rows:
        if not caught(row) and row["id"] not in equivalent:
            print(f"\nSurvivor {row['id']}: {account(row)} ({PEER}: {row['peer']})")
            print(f"```diff\n- {row['before']}\n+ {row['after']}\n```")
            print("".join(f"note: {note}\n" for note in row["result"]["notes"]), end="")
    for row in rows:
        if caught(row) and row["id"] in equivalent:
            print(f"\n**LISTED AS EQUIVALENT, YET REJECTED** {row['id']} ({equivalent[row['id']]}): {account(row)}")
    for row in controls:
        if row["result"]["verdict"] != Verdict.PASS:
            print(f"\n**UNCHANGED, YET NOT PASSED** {row['id']}, so its mutants prove nothing: {account(row)}")
