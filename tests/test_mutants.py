"""The mutator of benchmarks/mutation.py. Nothing is judged here."""

import csv
import importlib
from collections import Counter
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_the_sample_is_repeatable_distinct_and_balanced(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend(BENCHMARKS)
    mutants = importlib.import_module("mutants")
    population = mutants.population()
    ids = {mutant.id for mutant in population}
    assert len(ids) == len(population)
    with open(BENCHMARKS / "equivalent.tsv", encoding="utf-8") as listed:
        assert {row["id"] for row in csv.DictReader(listed, delimiter="\t", quoting=csv.QUOTE_NONE)} <= ids
    for original in mutants.originals()[::10]:
        problem = (mutants.CORPUS / original.problem / "problem.py").read_text("utf-8")
        assert list(mutants.mutate(original, problem)) == [m for m in population if m.parent == original.id]

    drawn = mutants.sample(population, 600, 0)
    assert drawn[:60] == mutants.sample(population[::-1], 60, 0) != mutants.sample(population, 60, 1)
    assert len({mutant.source for mutant in drawn}) >= 500
    for mutant in drawn:
        compile(mutant.source, mutant.id, "exec")
        assert mutant.before != mutant.after
    classes = Counter(mutant.fault_class for mutant in drawn)
    assert set(classes) == {"masks", "bounds", "constants", "operators", "dtypes", "strides"}
    assert min(classes.values()) >= 80
    assert 250 <= sum(mutant.backend == "triton" for mutant in drawn) <= 350
