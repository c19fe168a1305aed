"""What `evaluate` returns."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

from textknn.common.settings import QueryConfig
from textknn.engine.records.tabular import Cells, Tabular, cells_of
from textknn.evaluation.mistakes import Mistake
from textknn.evaluation.scores import TITLES, CalibrationBin, Confusion, Coverage, LabelScore
from textknn.evaluation.statistics import Interval, interval_text

_CONFUSIONS = 10


def as_json(value: Any) -> Any:
    """The value with its named tuples turned into dicts, and its other tuples into lists."""
    if isinstance(value, QueryConfig):
        return value.record()
    if hasattr(value, "_asdict"):
        return {name: as_json(part) for name, part in value._asdict().items()}
    return list(map(as_json, value)) if isinstance(value, list | tuple) else value


@dataclass(repr=False)
class Evaluation(Tabular):
    """An index's scores. Shares run from 0 to 1. A field that does not apply is None or empty.

    Attributes:
        index: The name of the index's file.
        scheme: Where the documents came from, such as `test data` or `5 folds`.
        unsure: The documents that got no answer. They count as wrong, or as the mean.
        already_indexed: The test documents whose very text the index holds.
        primary_metric: The name of the metric that matters most for this kind of label.
        accuracy: With several labels to a document, the share that got exactly theirs. It is None
            if there are too few typical documents for an honest figure.
        accuracy_interval: The 95% confidence interval of `accuracy`.
        min_confidence: The threshold that was given or is stored. `coverage` has an entry for it.
        confusions: The cells of the confusion matrix that are not 0, the largest first.
        exact_search: With `fast`, the scores of the exact search on the same documents.
        settled: With `fast`, the share of the documents that were answered without a search.
        speedup: With `fast`, how many times as quickly they were searched and voted on.
        baselines: Each baseline's scores, by name.
        by_k: The primary metric at each of several k.
        notes: What to bear in mind when reading the scores.
    """

    index: str
    scheme: str
    settings: QueryConfig
    documents: int
    unsure: int
    already_indexed: int
    primary_metric: str
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    zero_one_loss: float | None = None
    macro_f1: float | None = None
    micro_f1: float | None = None
    rmse: float | None = None
    mae: float | None = None
    calibration_error: float | None = None
    min_confidence: float | None = None
    labels: list[LabelScore] = field(default_factory=list, repr=False)
    confusions: list[Confusion] = field(default_factory=list, repr=False)
    coverage: list[Coverage] = field(default_factory=list, repr=False)
    calibration: list[CalibrationBin] = field(default_factory=list, repr=False)
    exact_search: dict[str, Any] = field(default_factory=dict)
    settled: float | None = None
    speedup: float | None = None
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)
    by_k: list[tuple[int, float]] = field(default_factory=list, repr=False)
    mistakes: list[Mistake] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)

    def metrics(self) -> dict[str, float]:
        """The metrics that apply, the primary one first."""
        names = [self.primary_metric, *(name for name in TITLES if name != self.primary_metric)]
        if self.primary_metric == "accuracy":
            names.remove("micro_f1")  # With one label each, it is nearly the same as accuracy.
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def headline(self) -> str:
        """What was scored, and how."""
        settings = ", ".join(f"{name} {value}" for name, value in self.settings.record().items())
        return f"{self.scheme}: {self.documents:,} scored, {self.unsure:,} unsure; {settings}"

    def comparison(self) -> list[list[str]]:
        """A table of the index's scores beside the exact search's and the baselines'."""
        rows = {"k-NN": vars(self)} | self.baselines
        if self.exact_search:
            rows = {"k-NN, fast": rows.pop("k-NN"), "k-NN, exact": self.exact_search} | rows
        names = [name for name in self.metrics() if name != "calibration_error"]
        table = [["learner", *map(TITLES.__getitem__, names)]]
        table += ([row, *(f"{scores[name]:.4f}" for name in names)] for row, scores in rows.items())
        if self.accuracy_interval:
            intervals = (interval_text(scores["accuracy_interval"]) for scores in rows.values())
            for cells, cell in zip(table, ["accuracy interval", *intervals], strict=True):
                cells.append(cell)
        return table

    @property
    def precision_title(self) -> str:
        """What to call the share of answers whose top label is right."""
        return "top label right" if self.primary_metric == "micro_f1" else "precision"

    def summary(self) -> list[str]:
        """The notes, then what the threshold does and what `fast` gains and costs."""
        lines = list(self.notes)
        if self.min_confidence:
            at = next((c for c in self.coverage if c.min_confidence == self.min_confidence), None)
            answers = "none of the documents"
            if at:
                precision = f"{self.precision_title}: {at.accuracy:.1%}"
                answers = f"{at.coverage:.1%} of the documents; {precision}"
            lines.append(f"the confidence threshold of {self.min_confidence:g} answers {answers}")
        if self.exact_search:
            name = self.primary_metric
            fast, exact = getattr(self, name), self.exact_search[name]
            lines.append(
                f"--fast settles {self.settled:.0%} of the documents, at {self.speedup:.1f} times "
                f"the speed; {TITLES[name]} is {fast:.4f} with it and {exact:.4f} with exact "
                f"search, a change of {fast - exact:+.4f}"
            )
        return lines

    def commonest_confusions(self) -> list[Confusion]:
        """The largest cells of the confusion matrix that are off its diagonal."""
        return [cell for cell in self.confusions if cell.label != cell.predicted][:_CONFUSIONS]

    def record(self) -> dict[str, Any]:
        """The fields as a dict for JSON, without those that do not apply."""
        always = ("accuracy", "accuracy_interval") if self.primary_metric != "rmse" else ()
        values = vars(self).items()
        return {
            n: as_json(value) for n, value in values if n in always or value not in (None, [], {})
        }

    def _facts(self) -> dict[str, Any]:
        others = self.baselines | ({"exact search": self.exact_search} if self.exact_search else {})
        facts = {
            n: v for n, v in super()._facts().items() if n not in ("baselines", "exact_search")
        }
        return facts | {
            f"{self.primary_metric} of {name}": each[self.primary_metric]
            for name, each in others.items()
        }

    def _cells(self) -> Cells:
        return cells_of(self.labels, "label", "documents", "precision", "recall", "f1")

    def _repr_html_(self) -> str:
        frame = f'<iframe sandbox width="100%" height="600" srcdoc="{escape(self.html())}">'
        report = f"<details><summary>Plots and mistakes</summary>{frame}</iframe></details>"
        return super()._repr_html_() + report

    def html(self) -> str:
        """One self-contained page. `evaluate(..., by_k=True)` adds the plot against k."""
        from textknn.evaluation.report import render_report

        return render_report(self)
