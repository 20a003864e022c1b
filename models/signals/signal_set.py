"""Takes the signals that one policy names, for a batch of pairs at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from pairsift.models.signals import margin
from pairsift.models.signals.base import DerivedSignal, MeasuredSignal, Sample, Signal
from pairsift.models.signals.blas import one_blas_thread
from pairsift.models.signals.catalog import BUILT_IN, Catalog, SignalCode
from pairsift.models.signals.vectors import Arrays, arrays_in, unpack
from pairsift.schemas.chunks import chunked
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import PolicyFile
from pairsift.schemas.records import MARGIN, Measurements, Proposal, SignalValue
from pairsift.schemas.routing.needs import Measured, Needs, remeasured

DECIMALS = 6  # The digits after these differ with the size of a batch.
SAMPLES_AT_ONCE = 16  # Each may come to hold a decoded image.


class SignalSet:
    """The signals of one policy. Each is set up when it is first needed, and one with no code here is skipped."""

    def __init__(self, file: PolicyFile, catalog: Catalog | None = None) -> None:
        self.file, self.needs, self._catalog = file, Needs(file.policy), catalog or Catalog()
        found = {name: self._catalog.find(setup.kind or name) for name, setup in self.needs.setups.items()}
        self._code = {name: code for name, code in found.items() if code is not None}
        self._versions = {name: str(code.version) for name, code in self._code.items()}
        self._derived = {name for name, code in self._code.items() if issubclass(_class_of(code), DerivedSignal)}
        by_routers = {name for name in self._derived if self._code[name] in BUILT_IN.values()}
        self._for_workers = self._code.keys() - by_routers
        if file.policy.banks:
            self._versions[MARGIN] = margin.VERSION
            self._derived.add(MARGIN)
        self._signals: dict[str, Signal] = {}
        self._banks: dict[str, margin.Bank] = {}

    def under(self, file: PolicyFile) -> "SignalSet":
        """Returns the signals of another policy, from the same catalog."""
        return SignalSet(file, self._catalog)

    def check(self) -> None:
        """Sets every signal up now, so that a fault in the policy shows before any pair is scored."""
        self.file.require_assets()
        self.require_code()
        for name in self._code:
            self._signal(name)

    def require_code(self) -> None:
        """Refuses a policy that names a signal which this process cannot take."""
        for name in self.needs.setups.keys() - self._code.keys():
            raise PairsiftError(
                f"The policy {self.file.name} names the signal {self.needs.setups[name].kind or name}, which is not "
                f"installed here. These are: {', '.join(self._catalog.names())}. For a column of the input, write "
                "`field` in place of `signal`."
            )

    def outdated(self, m: Measurements) -> set[str]:
        """Returns the signals that `m` lacks, or has from other settings or from another version of their code."""
        values = m.signals.values
        changed = (name for name, now in self._versions.items() if name in values and values[name].version != now)
        return {*self.needs.unmet(m), *changed}

    def can_derive(self, names: set[str]) -> bool:
        return names <= self._derived

    def measure(self, measured: Sequence[Measurements], samples: Sequence[Sample]) -> list[Measurements]:
        """Adds the signals that a score worker takes, which are all but those that any router can derive."""
        self.require_code()
        result = list(measured)
        for name in sorted(self._for_workers - self._derived) if result else ():
            signal = self._signal(name)
            assert isinstance(signal, MeasuredSignal)
            self._store(result, range(len(result)), name, partial(signal.measure, samples))
        return self.derive(result, own) if (own := self._for_workers & self._derived) else result

    def measure_stream(self, proposals: Iterable[Proposal]) -> Iterator[Proposal]:
        """Applies `measure` to the crawled text of each proposal that could be read. Its pair must hold the image."""
        self.require_code()
        if not self._for_workers:
            yield from proposals
            return
        for batch in chunked(proposals, SAMPLES_AT_ONCE):
            valid = [(p.measurements, p.pair) for p in batch if p.measurements]
            samples = [Sample(pair.image or b"", m.text_of(pair), m.lang, m) for m, pair in valid]
            measured = iter(self.measure([m for m, _ in valid], samples))
            yield from (replace(p, measurements=next(measured)) if p.measurements else p for p in batch)

    def derive(self, measured: Sequence[Measurements], only: set[str] | None = None) -> list[Measurements]:
        """Brings the derived signals up to date, in those measurements that have vectors from the policy's model."""
        policy, result = self.file.policy, list(measured)
        due = defaultdict[tuple[str, str | None], list[int]](list)
        for row, m in enumerate(measured):
            if m.vectors and policy.holds_for(m):
                for name in self.outdated(m) & (only or self._derived):
                    due[name, policy.bank_for(m.lang) if name == MARGIN else None].append(row)
            if not policy.banks and MARGIN in m.signals.values:  # It would pass for this policy's margin.
                values = {name: value for name, value in m.signals.values.items() if name != MARGIN}
                result[row] = replace(m, signals=replace(m.signals, values=values, decoy_margins=()))
        for (name, bank), rows in due.items():
            stored = [vectors for row in rows if (vectors := measured[row].vectors)]
            images, texts = unpack(stored)
            if bank:
                with one_blas_thread():
                    margins = self._bank(bank).margins(images, texts)
                for row, own, decoys in zip(rows, margins.own.tolist(), margins.decoys, strict=True):
                    result[row] = self._with(result[row], MARGIN, own, tuple(decoys.tolist()))
            else:
                signal = self._signal(name)
                assert isinstance(signal, DerivedSignal)
                with one_blas_thread():
                    self._store(result, rows, name, partial(signal.derive_with, stored, images, texts))
        return result

    def derive_in(self, records: Sequence[Measured]) -> list[Measured]:
        """Applies `derive` to the crawled text and to the caption of each record."""
        parts = [m for r in records for m in (r.measurements, r.caption and r.caption.measurements) if m]
        changed = {id(old): new for old, new in zip(parts, self.derive(parts), strict=True) if new is not old}
        return [remeasured(record, lambda m: changed.get(id(m), m)) for record in records] if changed else list(records)

    def _store(
        self, result: list[Measurements], rows: Sequence[int], name: str, take: Callable[[], Iterable[float | None]]
    ) -> None:
        try:
            values = [None if value is None else float(value) for value in take()]
        except Exception as error:  # To go on would let pairs past the signal's rule unchecked.
            raise PairsiftError(f"The signal {name} failed, so this batch was not routed: {error!r}") from error
        if len(values) != len(rows):
            raise PairsiftError(f"The signal {name} gave {len(values)} values for {len(rows)} pairs.")
        for row, value in zip(rows, values, strict=True):
            result[row] = self._with(result[row], name, value)

    def _with(
        self, m: Measurements, name: str, value: float | None, decoy_margins: tuple[float, ...] | None = None
    ) -> Measurements:
        if value is not None:
            value = None if math.isnan(value) else round(value, DECIMALS) if name in self._derived else value
        stored = SignalValue(value, self.needs.setup_digest(name, m.lang), self._versions[name])
        decoys = m.signals.decoy_margins if decoy_margins is None else decoy_margins
        return replace(m, signals=replace(m.signals, values=m.signals.values | {name: stored}, decoy_margins=decoys))

    def _signal(self, name: str) -> Signal:
        if name not in self._signals:
            code, setup = self._code[name], self.needs.setups[name]
            keywords: dict[str, object] = {role: self._arrays(digest) for role, digest in setup.assets.items()}
            keywords = {**setup.options, **keywords}
            if not isinstance(code, type) and keywords:
                raise PairsiftError(f"The policy has settings for the signal {name}, so pass its class, not an object.")
            if isinstance(code, type) and code.uses_scorer:
                keywords["scorer"] = self._catalog.scorer
            try:
                self._signals[name] = code(**keywords) if isinstance(code, type) else code
            except Exception as error:
                raise PairsiftError(f"The signal {name} of {self.file.name} cannot be set up: {error!r}") from error
        return self._signals[name]

    def _bank(self, digest: str) -> margin.Bank:
        if digest not in self._banks:
            self._banks[digest] = margin.Bank.load(self._arrays(digest))
        return self._banks[digest]

    def _arrays(self, digest: str) -> Arrays:
        self.file.require_assets()
        return arrays_in(self.file.assets[digest])


def _class_of(code: SignalCode) -> type[Signal]:
    return code if isinstance(code, type) else type(code)
