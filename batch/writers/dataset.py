"""Writes the files of an output folder from a stream of verdicts and accepted pairs."""

import itertools
import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial

from pairsift.batch.reports.gallery import FetchImages, Gallery
from pairsift.batch.reports.report import render_report
from pairsift.batch.reports.tally import Tally
from pairsift.batch.writers.card import Card
from pairsift.batch.writers.embeddings import EmbeddingsFile, embeddings_name
from pairsift.batch.writers.increment import EarlierExport, Position, unique_prefix
from pairsift.batch.writers.options import ExportOptions, Format
from pairsift.batch.writers.out_dir import CARD, OPTIONS, REPORT, SUMMARY, VERDICTS, WITHDRAWN
from pairsift.batch.writers.publishing import Draft
from pairsift.batch.writers.samples import SampleMaker
from pairsift.batch.writers.shards import SIZES, new_shard, shard_name, shard_sizes
from pairsift.batch.writers.shuffle import Shuffle
from pairsift.batch.writers.verdict_table import VerdictTable
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import Route, Routed, Verdict


@dataclass(slots=True)
class Changes:
    added: int = 0
    withdrawn: int = 0


class DatasetWriter:
    """Writes one export, and must be closed.

    Given an earlier export, the shards and the report's samples hold only what is new. The verdicts and the counts
    always cover every pair.
    """

    def __init__(
        self,
        draft: Draft,
        policy: PolicyFile | None,
        options: ExportOptions,
        earlier: EarlierExport | None = None,
        waiting: int = 0,
    ) -> None:
        """`waiting` counts the submitted pairs that workers have yet to handle."""
        self._draft, self._options, self._earlier = draft, options, earlier
        self._policy = policy.policy if policy else None
        self._gallery, self._card = Gallery(self._policy), Card(policy, options, is_increment=earlier is not None)
        self.tally, self.changes, self.waiting = Tally(self._policy), Changes(), waiting
        self._earlier_pairs_found = self.without_embeddings = 0
        with ExitStack() as stack:
            table = VerdictTable(draft.top / VERDICTS, self._policy, earlier.path if earlier else None)
            self._verdicts = stack.enter_context(closing(table))
            self._shuffle = stack.enter_context(closing(Shuffle(draft.shards)))
            self._samples = stack.enter_context(closing(SampleMaker(options, self._shuffle.add)))
            if earlier:
                self._withdrawn = stack.enter_context((draft.top / WITHDRAWN).open("w", encoding="utf-8"))
            self._open = stack.pop_all()

    def add_verdict(self, verdict: Verdict) -> None:
        self.tally.add(verdict)
        self._card.add(verdict)
        self._verdicts.add(verdict)
        self._earlier_pairs_found += bool(self._earlier and self._earlier.has_predecessor_of(verdict))
        if not self._earlier or self._earlier.revision(verdict.id) != verdict.revision:
            self._gallery.add(verdict)
        if self._earlier and self._earlier.withdraws(verdict):
            self._withdrawn.write(f"{verdict.id}\n")
            self.changes.withdrawn += 1

    def add_origin(self, routed: Routed) -> None:
        """Takes the URL and the metadata of a pair of any route."""
        self._verdicts.add_origin(routed)

    def wants(self, verdict: Verdict) -> bool:
        """Says whether an accepted pair belongs in the shards."""
        return self._earlier is None or self._earlier.adds(verdict)

    def add_accepted(self, routed: Routed) -> None:
        self._samples.add(routed)
        self.changes.added += 1

    def finish(self, fetch_images: FetchImages, position: Position) -> None:
        earlier, folder = self._earlier, self._draft.top
        if earlier and self._earlier_pairs_found != earlier.lasting:
            raise PairsiftError(f"{earlier.path} has pairs or blocks that these topics lack. Are they new?")
        self._samples.finish()
        thumbnails = self._gallery.thumbnails(partial(self._images, fetch_images))
        self._write_shards()
        self._verdicts.finish(replace(position, options=self._options, base=earlier.sha256 if earlier else None))
        report = render_report(self.tally, self._gallery, thumbnails, self._policy)
        (folder / REPORT).write_text(report, encoding="utf-8")
        if self._options.format is Format.PARQUET:
            (folder / CARD).write_text(self._card.render(self.tally), encoding="utf-8")
        summary = {"waiting": self.waiting} | self.tally.summary() | (asdict(self.changes) if earlier else {})
        (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
        (self._draft.work / OPTIONS).write_text(self._options.model_dump_json())

    def close(self) -> None:
        self._open.close()

    def _images(self, fetch: FetchImages, route: Route, ids: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Takes the report's pictures from the samples where it can, since `fetch` reads through a whole topic."""
        missing = set(ids)
        for sample in self._shuffle.find(ids) if route is Route.ACCEPT else ():
            missing.discard(sample.id)
            yield sample.id, sample.image.data
        yield from fetch(route, missing)

    def _write_shards(self) -> None:
        prefix, options, samples = unique_prefix() if self._earlier else "", self._options, iter(self._shuffle)
        counts = shard_sizes(self._shuffle.count, self._shuffle.bytes, options.shard_size)
        sizes = {prefix + shard_name(number, options.format): count for number, count in enumerate(counts)}
        for name, count in sizes.items():
            embeddings = EmbeddingsFile(self._draft.embeddings / embeddings_name(name))
            with closing(new_shard(self._draft.shards / name)) as shard, closing(embeddings):
                for sample in itertools.islice(samples, count):
                    shard.add(sample)
                    self._verdicts.add_place(sample.id, name, sample.image.sha256)
                    # Two models' vectors cannot be compared, and may differ in width.
                    if sample.vectors and self._policy and sample.vectors.fingerprint == self._policy.fingerprint:
                        embeddings.add(sample.id, sample.vectors)
                    elif options.embeddings:
                        self.without_embeddings += 1
        (self._draft.shards / SIZES).write_text(json.dumps(sizes, indent=2) + "\n")
