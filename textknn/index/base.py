"""The public methods that an index in one file shares with an index in shards."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, starmap, tee
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, Unpack

from textknn.common.errors import StorageError, UsageError
from textknn.common.settings import (
    QueryOptions,
    Stage,
    check_options,
    whole_number,
)
from textknn.engine.indexing import edits
from textknn.engine.indexing.batcher import DocumentBatcher
from textknn.engine.indexing.ingest import Ingest
from textknn.engine.records.document import Document, zip_documents
from textknn.engine.records.results import Changes, Info, Neighbors, Posting
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.tabular import ResultList
from textknn.engine.search.batching import USUAL_PACE, Pace
from textknn.engine.storage.origins import PIPE
from textknn.engine.vote.answers import Answer
from textknn.engine.vote.predict import max_queries
from textknn.engine.vote.requests import ClassifyRequest, NeighborsRequest
from textknn.index import inspection, setup
from textknn.index.adapting import fit_adaptation
from textknn.index.describing import Descriptions, plan_descriptions, stored_descriptions
from textknn.index.filing_traces import FilingTraces
from textknn.index.forgetting import Paths, check_selection, selection_at
from textknn.index.runtime import Runtime, given_values
from textknn.index.shortlist import Shortlist, new_candidates, smallest_margins

if TYPE_CHECKING:
    from textknn.engine.embeddings import EmbeddingModel

_TEXT_AS_HITS = 12  # Locating an explained text's words takes the memory of this many neighbours.
_TERMS_AS_HIT = 32
_DEFAULT_NEIGHBORS = 10


def _neighbors_request(k: int | None, full_text: bool, options: Any) -> NeighborsRequest:
    given: Any = check_options(options | {"k": k}, Stage.SEARCH)
    return NeighborsRequest({"k": _DEFAULT_NEIGHBORS} | given, full_text)


class AnsweredDocument(NamedTuple):
    """A document and what the index makes of it."""

    document: Document
    answer: Answer


class BaseIndex:
    """Classifies with an index and changes it. It is an `Index` or a `ShardedIndex`."""

    _runtime: Runtime

    @property
    def path(self) -> Path:
        """The index's file or its folder of shards, with links followed."""
        return self._runtime.path

    def close(self) -> None:
        """Let go of files, threads and caches, and of a cluster that this object started.

        A temporary index is deleted.
        """
        self._runtime.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def classify(
        self, text: str, *, explain: bool | int = False, **options: Unpack[QueryOptions]
    ) -> Answer:
        """Label one text. The options are those of `classify_many`."""
        (answer,) = self._runtime.ask(ClassifyRequest(options=options, explain=explain), [text])
        return answer

    def classify_many(
        self, texts: Iterable[str], *, explain: bool | int = False, **options: Unpack[QueryOptions]
    ) -> Iterator[Answer]:
        """Label texts lazily and in order, reading a few batches ahead.

        Args:
            texts: Any iterable of strings.
            explain: Give each answer its `neighbors`, with their votes and shared words. A number
                lists only that many, those with the largest votes, which is quicker.
            **options: `min_confidence`, `k`, `vote` and the rest of `QueryOptions`.
        """
        stats = self._runtime.stats
        request = ClassifyRequest(options=options, explain=explain)
        self._runtime.embedder_of(stats.settings)  # The model's memory decides the size of a batch.
        config, budget = stats.config(options), self._runtime.budget
        most = max_queries(stats, config.k, budget.batch_entries)
        if explain:
            most = min(most, budget.described_hits // (request.explained(config.k) + _TEXT_AS_HITS))
        pace = USUAL_PACE if explain else Pace.of_classifying(stats, config.fast)
        asked = self._runtime.with_model(request, stats.settings)
        return self._runtime.ask_many(asked, texts, most, pace)

    def classify_documents(
        self, documents: Iterable[Document], **options: Any
    ) -> Iterator[tuple[Document, Answer]]:
        """Each document, such as those of `textknn.read`, with its answer from `classify_many`."""
        kept, sent = tee(self._runtime.prepare_reader(documents))
        return zip(kept, self.classify_many(map(attrgetter("text"), sent), **options), strict=True)

    def least_sure(
        self, documents: Iterable[Document], count: int, **options: Any
    ) -> ResultList[AnsweredDocument]:
        """The documents most worth labelling next: those whose top two votes are closest.

        Blank texts, repeats and texts that the index holds are passed over. The rest are marked
        as hard picks, so that labelling them does not bias the estimates.
        """
        count = whole_number("count", count)
        if self._runtime.stats.settings.regression:
            raise UsageError("regression has no margin between labels to be least sure of")
        rows = ((document, None) for document in self._runtime.prepare_reader(documents))
        unexplained: dict[str, Any] = options | {"explain": False}
        classify_many = functools.partial(self.classify_many, **unexplained)
        with Shortlist(count) as closest:
            smallest_margins(new_candidates(rows, self._runtime.snapshot), classify_many, closest)
            picks = (each.document._replace(provenance="hard") for each in closest)
            answered = starmap(AnsweredDocument, self.classify_documents(picks, **options))
            columns = "document.id", "document.text", "answer.label", "answer.margin"
            return ResultList(answered, *columns)

    def neighbors(
        self, text: str, k: int | None = None, *, full_text: bool = False, **options: Any
    ) -> Neighbors:
        """The k stored texts nearest to one text; 10 unless k is given.

        In an index with embeddings, the similarity is the vote's mix of words and embeddings.

        Args:
            full_text: Give each neighbour its whole `text`, for example to put it in a prompt.
            **options: `weighting`, `metric`, `norm` and `word_share`, as in `QueryOptions`.
        """
        (neighbors,) = self._runtime.ask(_neighbors_request(k, full_text, options), [text])
        return neighbors

    def neighbors_many(
        self, texts: Iterable[str], k: int | None = None, *, full_text: bool = False, **options: Any
    ) -> Iterator[Neighbors]:
        """`neighbors` of each text, lazily and in order."""
        asked, stats = _neighbors_request(k, full_text, options), self._runtime.stats
        request = self._runtime.with_model(asked, stats.settings)
        k, voters = asked.options["k"] or 0, stats.config(asked.options | {"k": None}).k
        # A whole text takes about as much memory as one more neighbour for every few of its terms.
        size = 1 + full_text * stats.entries // (_TERMS_AS_HIT * max(stats.texts, 1))
        most = self._runtime.budget.described_hits // (min(k, max(stats.texts, 1)) * size)
        most = min(most, max_queries(stats, 2 * max(k, voters), self._runtime.budget.batch_entries))
        return self._runtime.ask_many(request, texts, most)

    def info(self) -> Info:
        """What the index holds, and its settings."""
        return inspection.info(self._runtime.stats, self._runtime.bytes_on_disk())

    def __len__(self) -> int:
        return self._runtime.stats.documents

    def __bool__(self) -> bool:
        return True  # Otherwise `__len__` would make an empty index false.

    def postings(self, word: str) -> Iterator[Posting]:
        """The posting list of one term: every stored text that holds it."""
        with self._runtime.snapshot() as searcher:
            yield from inspection.postings(searcher, word, self._runtime.budget.described_hits)

    def documents(self) -> Iterator[Document]:
        """Every document, with its label as it stands now."""
        with self._runtime.snapshot() as searcher:
            if not searcher.stats.settings.keep_text:
                raise StorageError(
                    "this index was built with `keep_text=False`, so it has no texts to give back: "
                    "index the sources again without that option"
                )
            yield from searcher.documents()

    def descriptions(self) -> list[Document]:
        """The documents that `describe` has stored."""
        with self._runtime.snapshot() as searcher:
            return stored_descriptions(searcher)

    def export(self, label: Any = None) -> Iterator[dict[str, Any]]:
        """A row for each document, or each with this label, for JSON Lines.

        The first also has the index's settings, with any adaptation.
        """
        stats, documents = self._runtime.stats, self.documents()
        settings = {"textknn": stats.settings.exported()}
        if label is not None:
            documents = inspection.with_label(documents, label, stats)
        for document in documents:
            given = given_values(id=document.id, picked=document.picked)
            given |= {} if document.picked else given_values(provenance=document.provenance)
            yield {"text": document.text, "label": document.label, **given, **settings}
            settings = {}

    def add(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        ids: Iterable[Any] | None = None,
        *,
        replace: bool = True,
    ) -> Changes:
        """Learn texts, all or none of them. The iterables are streamed.

        Args:
            texts: Strings. Blank ones are skipped.
            labels: One for each text: a name, a list of names, or a number under regression.
                Other numbers are classes, and come back as text.
            ids: A name for each text. Without them, a document is known by its text.
            replace: An id that comes back replaces its document, and a text that comes back with
                another label relabels its copies. False keeps both the old and the new.
        """
        return self.add_documents(zip_documents(texts, labels, ids), replace=replace)

    def add_documents(
        self,
        documents: Iterable[Document],
        *,
        replace: bool = True,
        sync: bool = False,
        confirm: bool = False,
        dry_run: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> Changes:
        """Learn documents, such as those of `textknn.read`, all or none of them.

        Args:
            documents: A reader, or any other iterable of `Document`.
            replace: As in `add`.
            sync: Remove what has left these documents' sources, unless another source holds it.
                To sync only some of a reader's documents, use its `filter`.
            confirm: Learn textknn's own answers among them too, because a person has checked them.
            dry_run: Count what would change, and change nothing.
            progress: Called with the size of each batch of documents as it is read.
        """
        if sync and not replace:
            raise UsageError("`sync=True` cannot be combined with `replace=False`: choose one")
        source = self._runtime.prepare_reader(documents)
        if sync and PIPE in (source.report.sources or ()):
            raise UsageError(
                "a pipe is new every time, so nothing can have left it: leave out `sync=True`, "
                "or save it to a file and index that"
            )
        with self._runtime.change(create=True, dry_run=dry_run) as writer:
            settings, before = writer.settings, copy.copy(writer.settings)
            ingest = Ingest(writer, replace, sync)
            stream = source.for_index(ingest.is_unchanged, None if confirm else ingest.holds)
            first = list(islice(stream, 1))  # The first row of an export brings its settings.
            exported = source.report.index_settings
            setup.adopt_settings(
                settings, self._runtime.requested, writer.manifest.documents, exported
            )
            embedder = self._runtime.embedder_of(
                settings
            )  # The model's memory comes out of the budget.
            writer.own_texts.limit(self._runtime.budget)
            batcher = DocumentBatcher(
                chain(first, stream),
                settings.regression,
                self._runtime.budget.batch_bytes,
                progress,
            )
            changes = ingest.run(batcher, source, None if dry_run else embedder, confirm)
            settings.reading = settings.reading | source.report.options_used
            writer.changed |= settings != before
        return changes

    def describe(self, labels: Descriptions, *, dry_run: bool = False) -> Changes:
        """Give labels by name, so that the index can answer before it has examples of them.

        A name, with its description if it has one, votes as an example does. It replaces the
        label's earlier descriptions, and is never scored, picked or audited.

        Args:
            labels: Names, or a mapping from names to descriptions, or `read_descriptions(path)`.
            dry_run: Count what would change, and change nothing.
        """
        settings, size = self._runtime.settings_and_size()
        if self._runtime.requested.get("regression", settings.regression):
            raise UsageError("regression has no labels to describe: leave out `describe=`")
        stored, names = (self.descriptions(), self.info().labels) if size else ([], {})
        documents, obsolete = plan_descriptions(labels, stored, names)
        changes = self.add_documents(documents, dry_run=dry_run)
        changes.removed = self.forget(ids=obsolete, dry_run=dry_run) if obsolete else 0
        return changes

    def adapt(
        self, pool: Iterable[Document | str], *, progress: Callable[[int], object] | None = None
    ) -> int:
        """Adapt the embeddings to unlabelled texts, which helps while labels have few examples.

        It replaces any earlier adaptation, and returns how many texts were in its sample.

        Args:
            pool: Texts or documents, such as `read(..., labelled=False)`, read once.
            progress: Called with the size of each batch of the sample as it is embedded.
        """
        self._runtime.prepare_reader(pool)
        embedder = self._runtime.embedder
        adaptation = fit_adaptation(pool, embedder, self._runtime.workers, progress)
        if not self._runtime.settings_and_size()[1]:
            self.add([], [])  # This creates the index, and records its model.

        def store(stats: IndexStats) -> None:
            assert embedder
            setup.store_adaptation(stats, adaptation, embedder.record)

        self._runtime.change_settings(store)
        return adaptation.texts

    def forget(
        self,
        texts: Iterable[str] | None = None,
        *,
        ids: Iterable[Any] | None = None,
        label: Any = None,
        paths: Paths | None = None,
        reading: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> int:
        """Remove the documents with these texts, ids or paths, or this label. Returns how many.

        They stop counting at once. `compact` then clears the last traces from the file. A filed
        file is also taken out of the journal, and counts even if it was never learned.

        Args:
            paths: Files and folders, which need not exist any more. This removes what was indexed
                from them, and also any document with a text that they hold now.
            reading: Arguments for `textknn.read`. With an `id_column`, ids count in place of texts.
        """
        which = check_selection(texts=texts, ids=ids, label=label, paths=paths)
        if paths is None and any((reading or {}).values()):
            raise UsageError("`reading=` says how to read `paths=`: leave it out")
        if paths is not None:
            which = selection_at(paths, reading or {}, self._runtime.prepare_reader)
        with self._runtime.change(dry_run=dry_run) as writer:
            traces = FilingTraces(self.path, which.paths)
            note = traces.note_learned if traces.exist else None
            return edits.forget(
                writer, which, self._runtime.budget.batch_bytes, note
            ) + traces.erase(dry_run)

    def relabel(
        self,
        *,
        to: Any,
        texts: Iterable[str] | None = None,
        ids: Iterable[Any] | None = None,
        label: Any = None,
        checked: bool = True,
        dry_run: bool = False,
    ) -> int:
        """Correct the documents with these texts or ids, or rename or merge a label.

        Returns how many documents that was. A correction, also to the label that a document has
        already, marks it as `checked`. To take one back, give `checked=False`.
        """
        which = check_selection(texts=texts, ids=ids, label=label)
        with self._runtime.change(dry_run=dry_run) as writer:
            return edits.relabel(writer, which, to, checked, self._runtime.budget.batch_bytes)

    def rebuild(
        self,
        *,
        analyzer: str | None = None,
        embeddings: "EmbeddingModel | None" = None,
        adapt: Iterable[Document | str] | Literal[False] | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        """Analyse the stored texts again, by the current rules. Ids, sources and corrections stay.

        Args:
            analyzer: The analyser to change to.
            embeddings: The model to change to, as for `Index`, or False to drop the embeddings.
            adapt: Texts to adapt to, as for `adapt`, or False to drop the adaptation. Otherwise it
                stays, unless the model changes.
            progress: Called with the size of each batch of texts that is done.
        """
        self._runtime.rebuild(adapt, progress, analyzer=analyzer, embeddings=embeddings)

    def configure(self, **options: Unpack[QueryOptions]) -> None:
        """Store these query options, in place of any before. They apply unless others are given."""
        self._runtime.change_settings(lambda stats: setup.store_options(stats, options))

    def compact(self, wait: float = 60.0) -> None:
        """Give space back, and clear everything that was forgotten from the file's bytes.

        Raises:
            StorageError: A reader held an older state for more than `wait` seconds.
        """
        self._runtime.compact(wait)

    def check(self) -> None:
        """Verify the whole index.

        Raises:
            DamagedIndexError: With the first fault found.
        """
        self._runtime.check()
