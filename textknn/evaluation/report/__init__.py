"""An evaluation as one HTML page, with no script and nothing to fetch."""

import math
import time
from typing import Any

import jinja2

from textknn.common.display import label_text, printable
from textknn.evaluation.report.charts import Axis, ConfusionMatrix
from textknn.evaluation.scores import TITLES
from textknn.evaluation.statistics import interval_text


def _without_controls(value: Any) -> Any:
    """Applied to every value. Markup from the template's own macros is a subclass of `str`."""
    return printable(value) if type(value) is str else value


def render_report(result: object) -> str:
    """The page for an `Evaluation`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(Axis=Axis, ConfusionMatrix=ConfusionMatrix, log=math.log)
    environment.filters.update(label=label_text, count="{:,}".format, percent="{:.1%}".format)
    environment.filters.update(zip=zip, interval=interval_text)
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    return environment.get_template("report.html").render(result=result, titles=TITLES, now=now)
