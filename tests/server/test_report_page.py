"""The report of `evaluate`, in Chromium at phone width."""

import datetime

from browsers import PHONE

from textknn import Index, evaluate


def test_the_report_names_its_index_and_date_and_hides_no_label(chromium, tmp_path):
    rows = [(f"own{n} a{copy}x{n} b{copy}x{n}", f"L{n}") for n in range(77) for copy in range(3)]
    with Index(tmp_path / "tickets.db") as index:
        index.add(*zip(*rows, strict=True))
        days = {datetime.date.today().isoformat()}
        html = evaluate(index).html()
        days.add(datetime.date.today().isoformat())
    with chromium.new_context(viewport=PHONE) as context:
        page = context.new_page()
        page.set_content(html)
        assert "tickets.db" in page.locator("h1").inner_text()
        assert page.locator("time").inner_text()[:10] in days
        box = page.locator("section", has_text="weakest").locator(".scroll")
        assert box.locator("tr").count() == 78
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight")
