from junitparser import JUnitXml

from kernvet.reports import junit


def parsed(records, *paths):
    return JUnitXml.fromfile(str(records.made("junit", *paths)))


def test_only_a_pass_is_a_bare_case(records):
    xml = parsed(records, records.mixed())
    suite, run = xml
    kinds = {case.name.rpartition(":")[2]: [(type(r).__name__, r.type) for r in case.result] for case in suite}
    assert kinds == {
        **{label: [("Failure", "wrong")] for label in "01"},
        **{label: [] for label in "234"},
        "5": [("Failure", "crash")],
        "6": [("Error", "inconclusive")],
        "7": [("Skipped", "skipped")],
        "8": [("Skipped", "known")],
        "9": [("Error", "not run")],
    }
    assert ["was killed" in case.result[0].message for case in run] == [True]
    assert (xml.tests, xml.failures, xml.errors, xml.skipped, xml.time) == (11, 3, 3, 2, 4.5)
    assert (suite.tests, suite.failures, suite.errors, suite.skipped) == (10, 3, 2, 2)


def test_a_failure_has_its_evidence_and_lesser_passes_are_marked(records):
    suite, _ = parsed(records, records.mixed())
    cases = {case.name.rpartition(":")[2]: case for case in suite}
    worst = "worst element of out, at [0, 2]", "exact      0.333333333"
    for part in ("layout=ragged, d=8", *worst, "kernvet replay --case 0", "d < 32: 9 of 9"):
        assert part in cases["0"].result[0].text
    assert [cases[label].system_out for label in "234"] == [None, "pass interpreted", "pass at reduced size"]
    told = {found.name: found.value for found in suite.properties()}
    assert told == {"platform": "H100", "reduced_passes": "1", "interpreted_passes": "1"}


def test_interleaved_suites_and_several_records_keep_their_cases(records, monkeypatch):
    monkeypatch.setattr(junit, "SPAN", 200)
    results = [records.result(n, suite="aé"[n % 7 > 4]) for n in range(30)]
    paths = [records.write(results, name) for name in ("x.jsonl", "y.jsonl")]
    found = {suite.name: [case.name for case in suite] for suite in parsed(records, *paths)}
    assert found == {f"{s} ({path})": [r.id for r in results if r.suite == s] for path in paths for s in "aé"}


def test_a_users_words_stay_text(records):
    suite, *_ = parsed(records, records.unruly())
    case = next(iter(suite))
    for text in (suite.name, case.name, case.result[0].message, case.result[0].text):
        assert "</script><script>window.ran=1</script>" in text and "]]> <!-- &amp; \"q\" 'q'" in text
        assert r"\x1b[2J" in text and r"\udcff" in text
