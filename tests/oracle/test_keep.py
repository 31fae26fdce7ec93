from kernvet.oracle import store


def test_cases_that_do_not_all_fit_are_still_shared(monkeypatch):
    monkeypatch.setattr(store, "_bytes", lambda made: store.KEPT_BYTES // 20)
    kept = store.Keep()

    def made_for(problem):
        made = []
        for case in range(30):
            kept.get(problem, f"{problem} {case}", lambda: made.append(1))
            assert kept._bytes <= 1.1 * store.KEPT_BYTES
        return len(made)

    for problem in ("one", "next"):
        assert made_for(problem) == 30
        assert made_for(problem) <= 15
