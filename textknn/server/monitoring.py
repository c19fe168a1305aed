"""The service's Prometheus metrics."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_MAX_LABELS = 200  # Each label is a time series, and an index may have 100,000.
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Monitor:
    """Counts requests and answers.

    The answers for each label tell what the texts were about, so they are kept in a registry of
    their own, which is shown only with the token.
    """

    def __init__(self) -> None:
        self._general, self._by_label = CollectorRegistry(), CollectorRegistry()
        ProcessCollector(registry=self._general)
        self._requests = Counter(
            "textknn_requests", "Requests", ["path", "status"], registry=self._general
        )
        self._seconds = Histogram(
            "textknn_request_seconds", "Latency", ["path"], buckets=_BUCKETS, registry=self._general
        )
        self._answers = Counter("textknn_answers", "Texts classified", registry=self._general)
        self._unsure = Counter("textknn_unsure_answers", "Unsure answers", registry=self._general)
        self._labelled = Counter(
            "textknn_label_answers", "Answers by label", ["label"], registry=self._by_label
        )
        self._named: set[str] = set()

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(path, status).inc()
        self._seconds.labels(path).observe(seconds)

    def count_answers(self, answers: Sequence[Mapping[str, Any]]) -> None:
        """Labels past the first `_MAX_LABELS` are counted together, under the empty name."""
        labels = collections.Counter(answer["label"] for answer in answers)
        estimates = sum(answer.get("value") is not None for answer in answers)
        self._answers.inc(len(answers))
        self._unsure.inc(labels.pop(None, 0) - estimates)  # A regression answer has no label.
        for label, count in labels.items():
            if len(self._named) < _MAX_LABELS:
                self._named.add(label)
            self._labelled.labels(label if label in self._named else "").inc(count)

    def exposition(self, with_labels: bool) -> bytes:
        by_label = generate_latest(self._by_label) if with_labels else b""
        return generate_latest(self._general) + by_label
