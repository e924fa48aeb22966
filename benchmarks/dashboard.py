"""How fast the dashboard is, as Chromium sees it: `python benchmarks/dashboard.py`.

It needs the dev extras and `chromium` on the PATH, and exits 1 if a median misses its target.
"""

import argparse
import contextlib
import itertools
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, sync_playwright

from attncore.backends.table import BACKENDS
from attncore.cases.build import make_case
from attncore.paths import child_environment
from attncore.store.runs import Store
from attncore.store.schema import Row, case_columns, to_table

REPEATS = 5
# Resolves to the milliseconds from the next click to the frame after the chart's data changed.
WATCH = """() => {
  const data = () => JSON.stringify(document.querySelector(".js-plotly-plot")?._fullData
    ?.map((trace) => [trace.x, trace.y, trace.hovertext]));
  const before = data();
  window.redrawn = new Promise((done) => addEventListener("pointerdown", (click) => {
    const look = () => data() && data() !== before
      ? requestAnimationFrame(() => done(performance.now() - click.timeStamp))
      : setTimeout(look, 15);
    look();
  }, { once: true, capture: true }));
}"""


def made_up_run(store: Store) -> str:
    """100,000 rows of random times: 10,000 cases on 10 backends."""
    rows: list[Row] = []
    draw = random.Random(0).uniform
    axes = {
        "seq_len": [256 * n for n in range(1, 26)],
        "batch": list(range(1, 11)),
        "heads": list(range(4, 44, 4)),
        "phase": ["fwd", "bwd"],
        "head_dim": [64, 128],
    }
    backends = list(BACKENDS)[:10]
    for values in itertools.product(*axes.values()):  # type: ignore[call-overload]
        shared = case_columns(make_case(dict(zip(axes, values, strict=True))))
        shared |= {"run_id": "made-up", "suite": "made-up", "device": "no device", "status": "ok"}
        for backend in backends:
            row = shared | {"backend": backend, "baseline": backends[0]}
            for clock in ("device", "call"):
                time_us = shared["flops"] / draw(2e8, 6e8)
                row |= {f"{clock}_us": time_us, f"{clock}_samples_us": [time_us] * 12}
                row |= {f"{clock}_low_us": 0.99 * time_us, f"{clock}_high_us": 1.01 * time_us}
            rows.append(row | {"measurement_id": f"{len(rows):016x}"})
    return store.add(to_table(rows)).id


@contextlib.contextmanager
def opened(browser: Browser, results: Path, link: str) -> Iterator[tuple[Page, float, float]]:
    """A new server and an empty browser cache. Also the seconds to the first text and chart."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    command = [sys.executable, "-m", "attncore", "app", f"--port={port}", f"--results={results}"]
    variables = child_environment() | {"STREAMLIT_SERVER_HEADLESS": "true"}
    began = time.perf_counter()
    server = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
    try:
        while not listening(port):
            if server.poll() is not None or time.perf_counter() - began > 60:
                sys.exit("the dashboard did not start")
            time.sleep(0.02)
        page.goto(f"http://127.0.0.1:{port}/{link}", wait_until="commit")
        seconds = []
        for selector in (".prose", ".js-plotly-plot .point"):
            page.wait_for_function("it => !!document.querySelector(it)", arg=selector, polling=30)
            seconds.append(time.perf_counter() - began)
        yield page, seconds[0], seconds[1]
    finally:
        page.close()
        server.kill()
        server.wait()


def listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def redraw_s(page: Page, target: Locator) -> float:
    page.evaluate(WATCH)
    target.click()
    seconds = float(page.evaluate("window.redrawn")) / 1e3
    page.wait_for_timeout(500)
    return seconds


def filter_changes(page: Page, field: str) -> dict[str, list[float]]:
    def hold(n: int) -> Locator:
        page.get_by_role("combobox", name=field).click()
        page.wait_for_timeout(400)
        return page.get_by_role("option").nth(n % 3)

    def clock(n: int) -> Locator:
        return page.get_by_role("radio", name="Device" if n % 2 else "Call")

    page.wait_for_timeout(1000)
    changes: dict[str, Callable[[int], Locator]] = {field: hold, "clock": clock}
    return {
        name: [redraw_s(page, change(n)) for n in range(REPEATS)]
        for name, change in changes.items()
    }


def report(what: str, seconds: list[float], target_s: float) -> bool:
    median = statistics.median(seconds)
    verdict = "met" if median < target_s else "MISSED"
    print(f"{what:<44} median {median:.2f} s, worst {max(seconds):.2f} s; {target_s} s {verdict}")
    return median < target_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, help="runs to use in place of the examples")
    given = parser.parse_args().results
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        small, large = given or Path(scratch, "empty"), Path(scratch, "large")
        decodes = [run for run in Store(small).list().runs if run.suite == "decode"]
        if not decodes:
            sys.exit("there is no run of the decode suite to open")
        starts = []
        for _ in range(REPEATS):
            with opened(browser, small, "") as (_, text_s, chart_s):
                starts.append((text_s, chart_s))
        texts_s = statistics.median(text for text, _ in starts)
        print(f"{'cold start to first text':<44} median {texts_s:.2f} s")
        met = [report("cold start to first chart", [chart for _, chart in starts], 5)]
        decode = max(decodes, key=lambda run: run.rows)
        for results, run_id, workload, target_s in (
            (small, decode.id, "decode", 0.4),
            (large, made_up_run(Store(large)), "dense", 1.5),
        ):
            rows = Store(results).find(run_id).rows
            with opened(browser, results, f"explore?run={run_id}&workload={workload}") as (
                page,
                *_,
            ):
                for name, seconds in filter_changes(page, "batch").items():
                    met.append(report(f"change of {name}, {rows:,} rows", seconds, target_s))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
