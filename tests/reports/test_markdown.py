import json
from dataclasses import replace

from markdown_it import MarkdownIt

from kernvet.reports.markdown import BYTES, COMMAND, MARKER

OWN_MARKUP = {MARKER, "</details>", *(f"<details{x}><summary>Evidence and replay</summary>" for x in ("", " open"))}


def comment(records, *arguments):
    return records.made("markdown", *arguments).read_text(encoding="utf-8")


def in_order(text, *parts):
    return [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)


def test_the_verdict_and_the_gaps_come_first_and_then_the_worst(records):
    text = comment(records, records.mixed())
    assert in_order(
        text,
        "## kernvet: CRASH, 3 of 10 cases failed; the run was cut short",
        "1 pass at reduced size, 1 pass interpreted, 1 pass.",
        "**1 not run**: `the run was killed",
        "`crash` (`out`), 1 case",
        "When `layout=ragged and d < 32`",
        "```sh\nkernvet replay least\n```",
        "at `ababababab`, on `H100`",
    )


def test_a_users_words_are_only_ever_code(records):
    path = records.unruly()
    blocks = MarkdownIt("commonmark").enable("table").parse(comment(records, path, "--base", path))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.content.strip() for token in tokens if token.type.startswith("html")} <= OWN_MARKUP
    prose = "".join(token.content for token in tokens if token.type == "text")
    assert not set(prose) & set("<>@#[]|`\\") and "www" not in prose
    assert not [token for token in tokens if token.type in ("link_open", "image") or token.tag == "h1"]
    assert any("@team #1 [x](y)" in token.content for token in tokens if token.type == "code_inline")
    assert any("</details>[/bold]" in token.content for token in tokens if token.type == "fence")


def test_pipes_and_backticks_stay_in_their_cell(records):
    names = ["a|b", "`c`", "d\\|e ``"]
    text = comment(records, records.write([records.result(0, suite=name) for name in names]))
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    cells = [tokens[at + 1].children[0].content for at, token in enumerate(tokens) if token.type == "td_open"]
    assert cells == [cell for name in sorted(names) for cell in (name, "pass", "1 pass")]


def test_the_size_is_bounded_and_what_is_left_out_is_counted(records):
    long = "😀" * 2000
    results = [records.result(n, "wrong", f"{n}{long}", long, platform={"device": f"{n}{long}"}) for n in range(30)]
    results = [replace(r, findings=(replace(r.findings[0], replay="x" * (COMMAND + 1)),)) for r in results]
    results += [records.result(f"s{n}", "skipped", f"s{n}{long}", reason=f"{n}{long}") for n in range(9)]
    text = comment(records, records.write(results))
    told = text.count("### ")
    assert len(text.encode()) <= BYTES and 0 < told == text.count("</details>")
    assert f"And {30 - told} more failures" in text and "and 24 more | none worse" in text
    assert "xxx" not in text and "too long for a comment" in text


def test_with_a_base_what_is_new_leads(records):
    one = records.result
    base = records.write([one("old", "crash"), one("broken"), one("mended", "wrong"), one("dropped")], "base.jsonl")
    path = records.write([one("old", "crash"), one("broken", "fragile"), one("mended")])
    assert in_order(
        comment(records, path, "--base", base),
        "## kernvet: 1 new failure, 1 not run, 1 still failing, 1 fixed",
        "**Not run**: `attention::0::dropped`",
        "`fragile` (`out`), 1 case, new",
        "`crash` (`out`), 1 case, not new",
    )
    told = json.loads(records.report(path, "--base", base, "--json").stdout)
    assert told["base"] == {"new": 1, "fixed": 1, "still": 1, "not_run": 1}


def test_no_new_failure_is_said_only_of_a_whole_run(records):
    first, second = records.result(0), records.result(1)
    base = records.write([first, second], "base.jsonl")
    assert "## kernvet: no new failure\n" in comment(records, base, "--base", base)
    for path in (records.write([first], "fewer.jsonl"), records.write([first, second], ending=None)):
        text = comment(records, path, "--base", base)
        assert "## kernvet: INCOMPLETE" in text and "**INCONCLUSIVE" in text
        assert "<error " in records.made("junit", path, "--base", base).read_text()
