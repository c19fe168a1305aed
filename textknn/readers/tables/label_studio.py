"""Makes plain rows of the tasks in Label Studio's JSON export, which nests texts and labels."""

from collections import defaultdict
from typing import Any


def is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def task_as_row(task: dict[str, Any]) -> dict[str, Any]:
    """The task's data, and a column for each question. A lone question's column is `label`.

    The last annotation counts, unless an annotator skipped the task in it or another one is marked
    as the truth. A model's predictions are no labels.
    """
    if not is_task(task):
        return task
    annotations = [one for one in _objects(task["annotations"]) if not one.get("was_cancelled")]
    annotations.sort(key=lambda one: bool(one.get("ground_truth")))
    answers: dict[str, list[Any]] = defaultdict(list)
    for result in _objects(annotations[-1].get("result") if annotations else None):
        value = result.get("value")
        if isinstance(value, dict) and isinstance(value.get("choices"), list):
            answers[str(result.get("from_name"))] += value["choices"]
    columns = {name: chosen[0] if len(chosen) == 1 else chosen for name, chosen in answers.items()}
    if len(columns) == 1:
        columns["label"] = next(iter(columns.values()))
    # A label that was imported with the text has not been checked by an annotator.
    return {"id": task.get("id"), **task["data"], "label": None, **columns}


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
