"""Chooses the pairs that the report shows: some of each route, and those nearest each edge of their band."""

import base64
import bisect
import io
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pairsift.models.image.decode import decode, shrink
from pairsift.schemas.errors import Unreadable
from pairsift.schemas.policy.model import Policy
from pairsift.schemas.records import Reason, Route, Verdict
from pairsift.schemas.routing.decide import decide

ROUTE_PAIRS = 12
EDGE_PAIRS = 6
THUMBNAIL_SIDE = 200

FetchImages = Callable[[Route, Collection[str]], Iterable[tuple[str, bytes]]]


@dataclass(slots=True)
class TopVerdicts:
    """Keeps the `size` verdicts of lowest rank. Ties go by id, which is a hash, so equal ranks give a random sample."""

    size: int
    _ranked: list[tuple[float, str, Verdict]] = field(default_factory=list)

    def offer(self, verdict: Verdict, rank: float = 0) -> None:
        bisect.insort(self._ranked, (rank, verdict.id, verdict), key=lambda entry: entry[:2])
        del self._ranked[self.size :]

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for _, _, verdict in self._ranked]


class Gallery:
    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy
        self.routes = {route: TopVerdicts(ROUTE_PAIRS) for route in Route}
        self.under_low, self.over_low, self.under_high, self.over_high = (TopVerdicts(EDGE_PAIRS) for _ in range(4))
        self.rescued, self.not_rescued = TopVerdicts(ROUTE_PAIRS), TopVerdicts(EDGE_PAIRS)

    def add(self, verdict: Verdict) -> None:
        if verdict.reason is Reason.BLOCKED:
            return
        if verdict.recaptioned:
            (self.rescued if verdict.route is Route.ACCEPT else self.not_rescued).offer(verdict)
        else:
            self.routes[verdict.route].offer(verdict)
        if not (self._policy and (m := verdict.measurements) and self._policy.holds_for(m)):
            return
        band = self._policy.band_for(m.lang, m.domain)
        # The band's edges are shown with crawled texts, and a re-captioned verdict has the generated text's reason.
        reason = decide(m, self._policy).reason if verdict.recaptioned else verdict.reason
        if reason is Reason.BELOW_BAND:
            self.under_low.offer(verdict, band.low - m.score)
        elif reason is Reason.ABOVE_BAND:
            self.over_high.offer(verdict, m.score - band.high)
        elif reason is Reason.IN_BAND:
            self.over_low.offer(verdict, m.score - band.low)
            self.under_high.offer(verdict, band.high - m.score)

    def thumbnails(self, fetch: FetchImages) -> dict[str, str]:
        """Returns a data URI for each id on show. Images are re-encoded, so the page never holds a stranger's bytes."""
        groups = [*self.routes.values(), self.under_low, self.over_low, self.under_high, self.over_high]
        groups += [self.rescued, self.not_rescued]
        shown = [verdict for group in groups for verdict in group.verdicts if verdict.measurements]
        return {
            id_: uri
            for route in Route
            for id_, data in fetch(route, {verdict.id for verdict in shown if verdict.route is route})
            if (uri := thumbnail(data))
        }


def thumbnail(data: bytes) -> str | None:
    try:
        image, _ = decode(data)
    except Unreadable:  # The worker may have had a decoder that this machine lacks.
        return None
    out = io.BytesIO()
    shrink(image, THUMBNAIL_SIDE).save(out, "JPEG", quality=80, comment=b"")
    return f"data:image/jpeg;base64,{base64.b64encode(out.getvalue()).decode()}"
