"""The page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kernvet.core.result import Code, Unchecked
from kernvet.reports import page as packing

expect.set_options(timeout=30_000)  # a busy machine is slow, not wrong

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"  # noqa: E501


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE.split())


@pytest.fixture
def visit(browser, records):
    """Opens a report. It must ask for nothing but itself, and log nothing: a breach of its policy would be logged."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))

    def opened(*arguments, address=""):
        page.goto("about:blank")
        page.goto(records.made("html", *arguments).as_uri() + address)
        page.wait_for_selector("#explore:visible")
        return page

    yield opened
    page.close()
    assert not troubles


def labels(page):
    return "".join(name.rpartition(":")[2] for name in page.locator("button.name").all_text_contents())


def cell(page, title):
    return page.locator(f"#coverage td[title^='{title}:']")


def test_reading_filtering_and_sorting_a_run(visit, records, monkeypatch):
    monkeypatch.setattr(packing, "BLOCK", 3)
    page = visit(records.mixed())
    check_the_top(page)
    check_the_charts(page)
    check_filters(page)
    check_controls(page)
    check_an_opened_case(page)
    page = visit(records.mixed(), address="#query=is%3Awrong&sort=error")
    assert labels(page) == "10"


def check_the_top(page):
    expect(page.locator("h1")).to_have_text("crash 3 of 10 cases failed; the run was cut short")
    expect(page.locator(".tally button").last).to_have_text("1 pass")
    expect(page.locator(".gaps")).to_contain_text("1 not run the run was killed")
    assert labels(page) == "5019678432"
    card = page.locator(".fault").last
    expect(card).to_contain_text("layout=ragged and d < 32 9 of 9")
    assert (card.locator(".map rect").count(), card.locator(".map .bad").count()) == (6, 2)
    card.get_by_text("Copy").click()
    expect(card.locator(".command button")).to_have_text("Copied")
    page.focus("#query")
    page.keyboard.press("Control+V")
    expect(page.locator("#query")).to_have_value("kernvet replay least")
    page.click("#clear")


def check_the_charts(page):
    """A cell that holds a pass and something unjudged is not green."""
    looks = {"dense, d=8": "held", "dense, d=16": "open not-run", "dense, d=32": "open inconclusive"}
    looks |= {"ragged, d=8": "broke all", "paged, d=8": "open skipped", "paged, d=16": "empty"}
    assert {pair: cell(page, f"layout={pair}").get_attribute("class") for pair in looks} == looks
    expect(cell(page, "d=8")).to_have_text("1/2")
    bars = page.locator("#errors .histogram button:enabled").evaluate_all("bars => bars.map(bar => bar.title)")
    assert [bar.partition(":")[0] for bar in bars] == ["0.02..0.05", "0.2..0.3", "0.7..1", "10..100", "1000000.."]
    expect(page.locator("#probes")).to_contain_text("3 failed, 3 held, 4 not run")
    expect(page.locator("#probes")).to_contain_text("Not run in any case: sizes")
    expect(page.locator("#speed")).to_contain_text("95% interval 1.9 to 2.1, 12 pairs; the machine was noisy")
    reference, candidate = (line.bounding_box()["x"] for line in page.locator("#speed .median").all())
    assert candidate < reference


def check_filters(page):
    found = {"is:failing": "501", "is:pass is:not-run": "92", "layout=dense d=16..": "9643", "-layout=dense d=8": "07"}
    found |= {"error:1..": "01", "error:..1": "432", "speedup:1..": "2", "fault:2": "01", "KILLED": "9", "::7": "7"}
    found |= {'"why it is" paged': "78", "on:H100 is:skipped": "7", "in:other": "", "(": "", "fault:9": ""}
    for query, expected in found.items():
        page.fill("#query", query)
        assert labels(page) == expected, query
    expect(page.locator("#cases")).to_contain_text("No case matches")
    page.click("#clear")


def check_controls(page):
    for control, expected in [(page.locator(".tally .wrong"), "01"), (cell(page, "layout=dense, d=16"), "93")]:
        control.click()
        assert labels(page) == expected
        expect(page.locator("#count")).to_contain_text("2 of 10 cases")
        control.click()
    for expected in ("10234", "43201"):
        page.click("th.error button")
        assert labels(page)[:5] == expected
    assert page.url.endswith("#query=&sort=-error")


def check_an_opened_case(page):
    page.get_by_role("button", name="attention::0::1", exact=True).press("Enter")
    for part in ("candidate NaN", "failed 3 of 3 replays", "kernvet replay --case 1", "replay least", "not asked for"):
        expect(page.locator(".details")).to_contain_text(part)
    page.fill("#query", "is:reduced")
    expect(page.locator(".details")).to_contain_text("d from 4096 to 32")
    expect(page.locator(".asked .meter")).to_have_text("0.04")


def test_unruly_words_themes_and_a_phone(visit, records):
    page = visit(records.unruly())
    for name in page.locator("button.name").all():
        name.click()
    expect(page.locator(".details")).to_have_count(3)
    for place in (".gaps", ".fault", ".details", "#coverage", "#places", "footer"):
        expect(page.locator(place).first).to_contain_text("</script><script>window.ran=1</script><img src=x")
    text = page.inner_text("body")
    assert r"\x1b[2J" in text and r"\udcff" in text and not set(text) & set("\x1b\x00\u202e")
    assert page.evaluate("[window.ran, document.querySelectorAll('img, a, script:not([type])').length]") == [None, 0]
    page.locator("#places .link").first.click()  # a term is quoted so that it finds its own name
    expect(page.locator("#count")).to_contain_text("2 of 3 cases")
    check_themes(page)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (records.unruly(), records.mixed()):
        visit(path, address="#query=fault:1")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    check_the_policy(page)


def check_themes(page):
    def is_dark():
        return page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def check_the_policy(page):
    """Should a string ever reach a sink, the browser refuses it."""
    with page.context.browser.new_page() as other:
        other.goto(page.url)
        with pytest.raises(Exception, match="TrustedHTML"):
            other.evaluate("document.body.innerHTML = '<b>'")
        assert other.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"


def test_many_cases_a_base_no_cases_and_no_script(visit, records, browser):
    def case(n, verdict):
        return records.result(n, verdict, config={"d": n, "name": f"n{n % 20}"})

    base = records.write([case(n, "wrong" if n == 3 else "pass") for n in range(600)], "base.jsonl")
    path = records.write([case(n, "wrong" if n in (3, 599) else "pass") for n in range(600)])
    page = visit(path, "--base", base)
    expect(page.locator(".changed")).to_contain_text("1 new failure, 1 still failing")
    assert labels(page).startswith("5993") and page.locator("button.name").count() == 50
    expect(cell(page, "d=1..199")).to_have_text("<1%")
    expect(cell(page, "name=15 others")).to_have_count(1)
    page.click("#cases .more")
    assert page.locator("button.name").count() == 100
    page.fill("#query", "is:new")
    expect(page.locator(".details")).to_contain_text("kernvet replay --case 599")
    expect(visit(records.write([])).locator("#cases")).to_contain_text("The record holds no case")
    with browser.new_page(java_script_enabled=False) as plain:
        plain.goto(records.made("html", records.mixed()).as_uri())
        assert "kernvet replay least" in plain.text_content("#waiting")


def test_an_opened_pass_says_how_far_it_reaches(visit, records):
    left = tuple(Unchecked(Code.SKIP, f"{probe}: turned <b>off", probe) for probe in ("layout", "sizes"))
    page = visit(records.write([records.result(0, unchecked=left, kernel_ran=False)]))
    expect(page.locator(".gaps")).to_contain_text("1 pass left unchecked layout, sizes (skip)")
    for part in ("sizes: turned <b>off", "no kernel of its own ran"):
        expect(page.locator(".details")).to_contain_text(part)
