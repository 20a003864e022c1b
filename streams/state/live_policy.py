"""The policy that a pipeline's routers share, and its earlier versions, from the `policy` topic.

A version may be unreadable, as when a newer release has written a key that this one does not know. It keeps its
number, and only a caller that needs its contents gets an error.
"""

from dataclasses import dataclass

from confluent_kafka import Message

from pairsift.models.signals.catalog import Catalog
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError, Unreadable
from pairsift.schemas.policy.file import PolicyFile, parse_policy
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import AppliedPolicy
from pairsift.schemas.wire.codec import APPLIED_POLICY
from pairsift.streams.kafka.cluster import Cluster, Topic
from pairsift.streams.kafka.identity import present_ids, recorded_ids, seal
from pairsift.streams.kafka.reader import Reader, time_of
from pairsift.streams.state.assets import publish_assets, read_assets
from pairsift.streams.state.control_topic import ControlTopic


@dataclass(frozen=True, slots=True)
class Version:
    number: int
    applied_at: int  # In milliseconds since 1970.
    toml: str
    policy: Policy | None  # None if this release cannot read it.
    name: str
    problem: str = ""  # Why it cannot be read.
    automatic: bool = False  # Whether pairsift may replace it with a version that it has fitted to the feed.
    fitted_from: int = 0  # The version that calibration started from, or 0 if pairsift did not fit this one.

    @property
    def base(self) -> int:
        """The number of the version that calibration starts from, which is the last one that it did not fit."""
        return self.fitted_from or self.number

    @property
    def record(self) -> AppliedPolicy:
        return AppliedPolicy(self.number, self.toml, self.automatic, self.fitted_from)

    @property
    def file(self) -> PolicyFile:
        """The version without its assets. Raises `PairsiftError` if this release cannot read it."""
        if self.policy is None:
            raise PairsiftError(
                f"{self.name} cannot be read, and may be from a newer pairsift. Upgrade this one, or publish a "
                f"version that it can read with `pairsift policy apply`. ({self.problem})"
            )
        return PolicyFile(self.name, self.toml, self.policy)


class LivePolicy:
    """The versions that had been published at the last `refresh`. The last of them is the live one."""

    def __init__(self, cluster: Cluster, reader: Reader) -> None:
        self._reader, self._topic = reader, ControlTopic(cluster, reader, Topic.POLICY, APPLIED_POLICY)
        self._cluster = cluster
        self._signals: SignalSet | None = None
        self.versions: list[Version] = []
        self._skipped: dict[int, Version] = {}
        self.refresh()

    @property
    def version(self) -> int:
        return len(self.versions)

    @property
    def file(self) -> PolicyFile | None:
        """The live version, or None on a new pipeline. It raises if that version is unreadable, and `policy` too."""
        return self.versions[-1].file if self.versions else None

    @property
    def policy(self) -> Policy | None:
        return file.policy if (file := self.file) else None

    @property
    def is_automatic(self) -> bool:
        return bool(self.versions) and self.versions[-1].automatic

    def readable_policy(self, number: int) -> Policy | None:
        """Returns the policy of one version, or None if there is no such version or it is unreadable."""
        return self.versions[number - 1].policy if 1 <= number <= self.version else None

    def get(self, number: int | None = None) -> Version:
        """Returns the version with this number, or by default the live one."""
        if not self.versions:
            raise PairsiftError("This pipeline has no policy yet. Start a router, or run `pairsift policy apply FILE`.")
        if number is not None and not 1 <= number <= self.version:
            raise PairsiftError(f"There is no version {number}: the latest is {self.version}.")
        return self.versions[(number or self.version) - 1]

    def with_assets(self, file: PolicyFile) -> PolicyFile:
        """Adds the assets that a policy names but does not hold, as far as this pipeline has them."""
        file = file.with_assets(self._signals.file.assets if self._signals else {})
        return file.with_assets(read_assets(self._reader, file.missing_assets))

    def signals(self, catalog: Catalog) -> SignalSet | None:
        """Returns the signals of the live version, which are set up once for each version."""
        if (file := self.file) and not (self._signals and self._signals.file.name == file.name):
            self._signals = SignalSet(self.with_assets(file), catalog)
        return self._signals

    def refresh(self) -> None:
        self._topic.follow(self._take)

    def seal(self) -> None:
        """Records which topics the pipeline has, unless that is recorded already, by repeating the live version."""
        if self.versions and recorded_ids(self._reader) != present_ids(self._reader):
            self._append(self.get().record)

    def require(self, fingerprint: str, model: str) -> None:
        """Stops a worker whose model is not, or no longer, the live policy's."""
        self.refresh()
        if file := self.file:
            file.require(fingerprint, model)

    def establish(self, default: PolicyFile) -> None:
        """Makes a model's default policy version 1, which is automatic. It never replaces a live policy."""
        if not self.versions:
            self._claim(default, automatic=True)

    def apply(self, candidate: PolicyFile, *, automatic: bool = False) -> int:
        """Publishes an operator's policy and returns its version, unless another operator has got there first."""
        if (number := self.try_apply(candidate, automatic=automatic)) is None:
            raise PairsiftError(
                f"Another apply has just published version {self.version}, so {candidate.name} was not applied. "
                "See `pairsift policy show`, and apply again if you still want to."
            )
        return number

    def try_apply(self, candidate: PolicyFile, *, automatic: bool = False) -> int | None:
        """If pairsift itself has taken the next number since the last `refresh`, this claims the one after it."""
        while True:
            known = self.version
            if self._claim(candidate, automatic=automatic):
                return known + 1
            if not all(new.automatic and (new.fitted_from or new.number == 1) for new in self.versions[known:]):
                return None

    def apply_fitted(self, fitted: PolicyFile) -> bool:
        """Publishes a calibration of the version that was last read. Returns False if that is no longer live."""
        return self._claim(fitted, automatic=self.is_automatic, fitted_from=self.get().base)

    def _claim(self, candidate: PolicyFile, *, automatic: bool, fitted_from: int = 0) -> bool:
        record = AppliedPolicy(self.version + 1, candidate.toml, automatic, fitted_from)
        self.with_assets(candidate).require_assets()
        publish_assets(self._cluster, self._reader, candidate.assets)  # They must be there before the version.
        self._append(record)
        self.refresh()
        return self.get(record.version).record == record

    def _append(self, record: AppliedPolicy) -> None:
        self._topic.append([record], seal(present_ids(self._reader)))

    def _take(self, message: Message) -> None:
        version = self._decode(message)
        if version.number <= self.version:  # Of two records that claim a number, the first has it.
            return
        if version.policy is None and not self._topic.has_own_header(message):
            self._skipped.setdefault(version.number, version)
            raise PairsiftError(version.problem)
        # The first release wrote no header, so an unreadable version of its own looks like a stray record. It proves
        # to be a version when a later one is numbered after it.
        between = range(self.version + 1, version.number)
        if all(number in self._skipped for number in between):
            self.versions += [*map(self._skipped.pop, between), version]

    def _decode(self, message: Message) -> Version:
        policy, problem = None, ""
        try:
            applied = APPLIED_POLICY.decode(message.value())
        except Unreadable as error:
            # A record with new fields at its end still tells its number, but those fields may change its meaning.
            extended = APPLIED_POLICY.decode_extended(message.value() or b"")
            if extended is None or not self._topic.has_own_header(message):
                raise
            applied, problem = extended, str(error)
        name = f"{self._topic.name} version {applied.version}"
        try:
            policy = None if problem else parse_policy(applied.toml, name).policy
        except PairsiftError as error:
            problem = str(error)
        origin = applied.automatic, applied.fitted_from
        return Version(applied.version, time_of(message), applied.toml, policy, name, problem, *origin)
