"""Extracts the text of pending documents on several threads, and keeps the documents in order."""

from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from textknn.common.budget import Budget
from textknn.readers.context import (
    Batches,
    DocumentBatch,
    Extracted,
    PendingText,
    ReadOptions,
    UnreadableError,
    never_waiting,
)
from textknn.readers.documents.mail import UNREAD_ATTACHMENT, TextExtractor

# Reading runs this far ahead, so that one slow file does not leave the other threads idle.
_FILES_AHEAD_PER_THREAD = 16
_SHARE_OF_MEMORY_AHEAD = 1 / 64


def with_texts(
    batches: Batches, options: ReadOptions, is_waiting: Callable[[], bool] = never_waiting
) -> Batches:
    """One batch for each of `batches`, with the document that was pending in it, if any."""
    with ExitStack() as cleanup:
        pipeline = _Pipeline(options, cleanup)
        for batch in batches:
            if batch.pending is None and not pipeline.queue:
                yield batch
                continue
            pipeline.add(batch)
            while pipeline.queue and (pipeline.should_deliver() or is_waiting()):
                yield pipeline.deliver()
        while pipeline.queue:
            yield pipeline.deliver()


class _Pipeline:
    """A queue of batches, each with its size and the future of its text."""

    def __init__(self, options: ReadOptions, cleanup: ExitStack) -> None:
        self._budget = Budget.of(options.memory, options.threads)
        attachments, ocr = (bool(options.value_of(name)) for name in ("attachments", "ocr"))
        self._extractor = TextExtractor(attachments, ocr, self._budget)
        self._cleanup = cleanup
        self._bytes = 0
        self.queue: deque[tuple[DocumentBatch, int, Any]] = deque()

    @cached_property
    def _threads(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        threads = ThreadPoolExecutor(self._budget.threads, "textknn-extract")
        # These run last to first. Killing the workers releases the threads that wait on them.
        self._cleanup.callback(threads.shutdown)
        self._cleanup.callback(self._extractor.close)
        self._cleanup.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads

    def add(self, batch: DocumentBatch) -> None:
        pending = batch.pending
        future = None
        if pending and pending.needs_workers:
            future = self._threads.submit(pending.work, self._extractor)
        size = pending.size if pending else sum(len(document.text) for document in batch.documents)
        self._bytes += size
        self.queue.append((batch, size, future))

    def should_deliver(self) -> bool:
        future = self.queue[0][2]
        return (
            future is None
            or future.done()
            or len(self.queue) > _FILES_AHEAD_PER_THREAD * self._budget.threads
            or self._bytes > _SHARE_OF_MEMORY_AHEAD * self._budget.memory
        )

    def deliver(self) -> DocumentBatch:
        batch, size, future = self.queue.popleft()
        self._bytes -= size
        if (pending := batch.pending) is None:
            return batch
        try:
            return _finished(pending, future.result() if future else pending.work(self._extractor))
        except UnreadableError as error:
            pending.context.give_up(UnreadableError(pending.context.file, error.reason))
            return DocumentBatch([])


def _finished(pending: PendingText, extracted: Extracted) -> DocumentBatch:
    context, row, stamp = pending.context, pending.row, pending.stamp
    if stamp and any(reason != UNREAD_ATTACHMENT for reason in extracted.left_out):
        stamp = stamp._replace(version=0)  # An attachment failed, so the next run tries again.
    for remark in dict.fromkeys(extracted.notes):
        context.note(remark, row)
    for what in extracted.left_out:
        context.report.leave_out(what, context.place(row))
    if not extracted.text and row is None:
        context.mark_unread()
    provenances = [pending.provenance]
    return DocumentBatch(context.documents([extracted.text], [row], None, None, provenances, stamp))
