"""Mission Control in a real Chromium: its first paint, how soon a change shows, and what idling costs."""

import random
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks import stores
from benchmarks.interfaces import served
from benchmarks.rig import race
from benchmarks.row import Row, at_most, within
from goalroom import Goalroom

SAMPLES = 20
IDLE_S = 10
_FIRST_PAINT = 'performance.getEntriesByName("first-contentful-paint")[0]?.startTime'
_NOTE_CHANGE = """([selector, text]) => {
  window.shownAt = null;
  new MutationObserver((_, observer) => {
    if (!document.querySelector(selector)?.textContent.includes(text)) return;
    window.shownAt = Date.now();
    observer.disconnect();
  }).observe(document.body, { childList: true, subtree: true });
}"""


def _value(page: Page, expression: str) -> float:
    """Once it has one. A function, since the page's content policy forbids evaluating a string."""
    return page.wait_for_function(f"() => {expression}", polling=50).json_value()


def dashboard(folder: Path) -> Iterator[Row]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        large = stores.aged(folder, "aged", lambda: stores.project(folder, 100_000))
        yield from first_paint(browser.new_page(), stores.project(folder, 100), large)
        yield from changes(browser.new_page(), stores.project(folder, 1))


def first_paint(page: Page, small: Path, large: Path) -> Iterator[Row]:
    def paint(link: str) -> Callable[[], float]:
        return lambda: page.goto(link) and _value(page, _FIRST_PAINT)

    def answer(link: str) -> Callable[[], float]:
        timing = 'performance.getEntriesByType("navigation").map((n) => n.responseEnd - n.requestStart)[0]'
        return lambda: page.goto(link) and page.evaluate(timing)

    with served(small) as (small_link, _), served(large) as (large_link, _):
        for work, measure in ("first paint", paint), ("the server's part of it", answer):
            ms = race({"small": measure(small_link), "large": measure(large_link)}, rounds=3, calls=5)
            name = f"Dashboard, 100,000 TODOs, 1,000,000 events: {work}"
            yield within(name, ms["large"], "at 100 TODOs", ms["small"], 2)
        page.close()


def changes(page: Page, root: Path) -> Iterator[Row]:
    def delay_ms(change: Callable[[], object], selector: str, text: str) -> float:
        page.evaluate(_NOTE_CHANGE, [selector, text])
        time.sleep(random.uniform(0.1, 0.2))  # So that changes fall anywhere within a tick.
        start = time.time()
        change()
        return _value(page, "window.shownAt") - start * 1000

    def write(number: int) -> float:
        title = f"Title {number}"
        return delay_ms(lambda: lead.update_goal_todo(todo_path="1", title=title), "#plan", title)

    def leave(number: int) -> float:
        worker = Goalroom(root, seat="w0", hold=True)
        worker.await_messages(timeoutMs=0)
        page.wait_for_selector("[data-seat=w0] [data-tone=online]")
        return delay_ms(worker.close, "[data-seat=w0]", "ended")

    def edit(number: int) -> float:
        late, stage = root / "late.py", "[data-stage=Proposal]"
        page.wait_for_selector(f"{stage}[data-tone=passed]")
        ms = delay_ms(late.touch, stage, late.name)
        late.unlink()
        return ms

    def row(what: str, sample: Callable[[int], float]) -> Row:
        ms = statistics.quantiles(map(sample, range(SAMPLES)), n=10)[-1]
        return at_most(f"Dashboard shows {what}, 90th percentile", ms, "ms", 250)

    with served(root) as (link, server), Goalroom(root, seat="lead") as lead:
        page.goto(link)
        yield row("a write", write)
        yield row("a seat that ended", leave)
        lead.complete_goal_todo(todo_path="1")
        lists = ("requirements_checked", "evidence_refs", "validation_commands", "known_risks")
        lead.propose_goal_completion(completion_summary="Done", no_ship=False, **{name: [] for name in lists})
        yield row("a proposal made stale by an edit", edit)
        time.sleep(1)
        yield Row("Dashboard, idle with a page open", f"{server.cpu_percent(IDLE_S):.1f}% of a core")
