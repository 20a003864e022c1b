"""Chooses the pairs that the report shows: some of each route, and those on both sides of each threshold."""

import base64
import bisect
import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pairsift.models.image.decode import decode, shrink
from pairsift.models.signals.funnel import crawled_failures
from pairsift.models.signals.reading import current_banded
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.policy.rules import Rule
from pairsift.schemas.records import Measurements, Reason, Route, Verdict
from pairsift.schemas.routing.needs import Needs

ROUTE_PAIRS = 12
EDGE_PAIRS = 6
COPY_GROUPS, GROUP_PAIRS = 12, 5
THUMBNAIL_SIDE = 200
UNSAFE = "unsafe"  # A picture is shown only after a click if it fails a rule with this word in its name.

FetchImages = Callable[[Route, Collection[str]], Iterable[tuple[str, bytes]]]


@dataclass(slots=True)
class TopVerdicts:
    """Keeps the `size` verdicts of lowest rank. Ties go by id, which is a hash, so equal ranks give a random sample."""

    size: int
    _ranked: list[tuple[float, str, Verdict]] = field(default_factory=list)

    def offer(self, verdict: Verdict, rank: float = 0) -> None:
        if len(self._ranked) == self.size and (rank, verdict.id) > self._ranked[-1][:2]:
            return
        bisect.insort(self._ranked, (rank, verdict.id, verdict), key=lambda entry: entry[:2])
        del self._ranked[self.size :]

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for _, _, verdict in self._ranked]


@dataclass(slots=True)
class Threshold:
    """The pairs nearest to one bound. `bound` is None for a band's edge, which differs from language to language."""

    key: str
    side: str  # This is `min` or `max`.
    bound: float | None = None
    passing: TopVerdicts = field(default_factory=lambda: TopVerdicts(EDGE_PAIRS))
    failing: TopVerdicts = field(default_factory=lambda: TopVerdicts(EDGE_PAIRS))


class CopyGroups:
    """Keeps a sample of the groups of copies: those whose kept pairs have the lowest ids, which are hashes."""

    def __init__(self) -> None:
        self.copies: dict[str, TopVerdicts] = {}  # By the id of the pair that is kept.

    def offer(self, verdict: Verdict) -> None:
        # The kept pair of a copy that is good in itself is accepted, so its image is known to be in that topic.
        if not (kept := verdict.duplicate_of) or verdict.own_route is not Route.ACCEPT:
            return
        self.copies.setdefault(kept, TopVerdicts(GROUP_PAIRS)).offer(verdict)
        if len(self.copies) > COPY_GROUPS:
            del self.copies[max(self.copies)]


class Gallery:
    def __init__(self, policy: Policy | None) -> None:
        self._policy, self._needs = policy, Needs(policy) if policy else None
        self.routes = {route: TopVerdicts(ROUTE_PAIRS) for route in Route}
        self.rescued, self.not_rescued = TopVerdicts(ROUTE_PAIRS), TopVerdicts(EDGE_PAIRS)
        self.groups = CopyGroups()
        self._rules = _image_rules(policy) | policy.rules if policy else {}
        self.thresholds = {
            name: [
                Threshold(rule.key, side, bound)
                for side in ("min", "max")
                if (bound := getattr(rule, side)) is not None
            ]
            for name, rule in self._rules.items()
        }
        if policy:
            self.thresholds[Reason.BELOW_BAND] = [Threshold(policy.banded_name, "min")]
            self.thresholds[Reason.ABOVE_BAND] = [Threshold(policy.banded_name, "max")]
        # These pairs failed a rule in a way that no threshold shows, such as by a text value or by having none.
        self.others = defaultdict[str, TopVerdicts](lambda: TopVerdicts(EDGE_PAIRS))

    def add(self, verdict: Verdict) -> None:
        if verdict.reason is Reason.BLOCKED:
            return
        self.groups.offer(verdict)
        if verdict.recaptioned:
            (self.rescued if verdict.route is Route.ACCEPT else self.not_rescued).offer(verdict)
        else:
            self.routes[verdict.route].offer(verdict)
        if not (m := verdict.measurements):
            return
        failures, past = crawled_failures(verdict, self._policy), set[str]()
        if self._needs and self._needs.policy.holds_for(m) and not self._needs.unmet(m):
            past = self._add_to_rules(verdict, m, failures) | self._add_to_band(
                verdict, m, failures, self._needs.policy
            )
        if failures and failures[0] not in past and not verdict.duplicate_of:
            self.others[failures[0]].offer(verdict)

    def _add_to_rules(self, verdict: Verdict, m: Measurements, failures: tuple[str, ...]) -> set[str]:
        """Returns the rules that the pair has failed by being past a bound."""
        past = set()
        for name, rule in self._rules.items():
            value = rule.value_in(m)
            for threshold in self.thresholds[name] if isinstance(value, int | float) else ():
                assert isinstance(value, int | float) and threshold.bound is not None
                inside = (value - threshold.bound) * (1 if threshold.side == "min" else -1)
                if inside < 0 and name in failures:
                    threshold.failing.offer(verdict, -inside)
                    past.add(name)
                elif inside >= 0 and name not in failures:
                    threshold.passing.offer(verdict, inside)
        return past

    def _add_to_band(self, verdict: Verdict, m: Measurements, failures: tuple[str, ...], policy: Policy) -> set[str]:
        """The edges show only the pairs whose route the band has decided. Returns the edge that the pair is past."""
        value, band = current_banded(m, policy), policy.band_for(m.lang, m.domain)
        if value is None:
            return set()
        for name, inside in ((Reason.BELOW_BAND, value - band.low), (Reason.ABOVE_BAND, band.high - value)):
            (threshold,) = self.thresholds[name]
            if inside < 0 and failures[:1] == (name,):
                threshold.failing.offer(verdict, -inside)
                return {name}
            if inside >= 0 and not failures:
                threshold.passing.offer(verdict, inside)
        return set()

    def is_unsafe(self, verdict: Verdict) -> bool:
        """A generated caption's failure is in the detail, and the live policy may not have judged the pair yet."""
        named = [verdict.reason, *verdict.failed, verdict.recaptioned and verdict.detail]
        if any(UNSAFE in name for name in named if name):
            return True
        return bool(self._policy and verdict.measurements and breaks_unsafe_rule(verdict.measurements, self._policy))

    def thumbnails(self, fetch: FetchImages) -> dict[str, str]:
        """Returns a data URI for each id on show. Images are re-encoded, so the page never holds a stranger's bytes."""
        groups = [*self.routes.values(), *self.others.values(), self.rescued, self.not_rescued]
        groups += self.groups.copies.values()
        groups += [side for own in self.thresholds.values() for t in own for side in (t.passing, t.failing)]
        shown = [verdict for group in groups for verdict in group.verdicts if verdict.measurements]
        wanted = {route: {verdict.id for verdict in shown if verdict.route is route} for route in Route}
        wanted[Route.ACCEPT] |= self.groups.copies.keys()
        return {id_: uri for route in Route for id_, data in fetch(route, wanted[route]) if (uri := thumbnail(data))}


def breaks_unsafe_rule(m: Measurements, policy: Policy) -> bool:
    return any(UNSAFE in name and rule.is_broken_by(m) for name, rule in policy.rules.items())


def _image_rules(policy: Policy) -> dict[str, Rule]:
    """Returns the policy's built-in bounds on an image in the form of rules."""
    return {
        Reason.JUNK_IMAGE: Rule(signal="blankness", max=policy.image.max_blankness),
        Reason.SMALL_IMAGE: Rule(signal="side", min=policy.image.min_side),
    }


def thumbnail(data: bytes) -> str | None:
    try:
        image, _ = decode(data)
    except Unreadable:  # The worker may have had a decoder that this machine lacks.
        return None
    out = io.BytesIO()
    shrink(image, THUMBNAIL_SIDE).save(out, "JPEG", quality=80, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
