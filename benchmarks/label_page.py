"""How soon the page of `textknn label` shows the next text after a key press, in Chromium.

python benchmarks/label_page.py CORPORA [--corpus arxiv] [--pool 100000] [--presses 60]

The index starts with a few hundred labelled texts. The key 1 and then Enter store the likeliest
label, and the clock stops at the first frame that has the next text. Without Enter, the page first
waits half a second to see whether the digit starts a name.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import measure
from playwright.sync_api import sync_playwright
from service import LOOPBACK, TOKEN, serving

from corpora import find
from textknn import Index

START_CLOCK = """() => {
  window.waited = new Promise((resolve) => {
    addEventListener("keydown", (press) => {
      new MutationObserver((_, observer) => {
        observer.disconnect();
        requestAnimationFrame(() => resolve((performance.now() - press.timeStamp) / 1000));
      }).observe(document.getElementById("item-text"), { childList: true });
    }, { once: true, capture: true });
  });
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", help="a folder of corpora")
    parser.add_argument("--corpus", default="arxiv")
    parser.add_argument("--pool", type=int, default=100_000)
    parser.add_argument("--labelled", type=int, default=300)
    parser.add_argument("--presses", type=int, default=60)
    parser.add_argument("--pause", type=float, default=0.6, help="seconds to read each text")
    options = parser.parse_args()
    (corpus,) = find(options.corpora, [options.corpus])
    texts = corpus.train[0][: options.pool]
    waits = []
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        pool = measure.write_rows(Path(folder, "pool.jsonl"), texts, [None] * len(texts))
        with Index(Path(folder, "index.db")) as index:
            index.add(*(column[: options.labelled] for column in corpus.test))
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        start = time.perf_counter()
        with serving("label", pool, "--db", index.path) as service:
            page.goto(f"http://{LOOPBACK}:{service.port}/#token={TOKEN}")
            page.locator("#choices button").first.wait_for(timeout=600_000)
            first = time.perf_counter() - start
            for _ in range(options.presses):
                time.sleep(options.pause)
                page.evaluate(START_CLOCK)
                page.keyboard.press("1")
                page.keyboard.press("Enter")
                waits.append(page.evaluate("window.waited"))
            peak = service.peak_megabytes()
        with Index(index.path) as index:
            if len(index) != options.labelled + options.presses:
                raise SystemExit("not every answer was stored")
    measure.header("Pool", "Median s", "Target s", "Slowest s", "To the first text, s", "Peak MB")
    median = statistics.median(waits)
    measure.row(len(texts), f"{median:.3f}", 0.15, f"{max(waits):.3f}", f"{first:.1f}", peak)


if __name__ == "__main__":
    main()
