"""What a pair would get if it were no copy, which is the first thing that copies are ranked by."""

from enum import IntEnum

from pairsift.schemas.records import Reason, Route, TextFlag, Verdict


class Merit(IntEnum):
    """From the best to the worst."""

    ACCEPTED = 0
    RECAPTIONED = 1
    CAPTION_REJECTED = 2  # It has had its picture's one try with the VLM, so it stands before those that wait.
    WAITING = 3
    DROPPED = 4
    ABSENT = 5  # It is blocked, dead, or from another model.


MOVABLE = (Merit.ACCEPTED, Merit.RECAPTIONED, Merit.WAITING)


def merit_of(verdict: Verdict, fingerprint: str) -> Merit:
    m, route = verdict.measurements, verdict.own_route
    if m is None or m.fingerprint != fingerprint or verdict.is_blocked or route is Route.DEAD:
        return Merit.ABSENT
    if route is Route.ACCEPT:
        return Merit.RECAPTIONED if verdict.recaptioned else Merit.ACCEPTED
    if route is Route.RECAPTION:
        return Merit.WAITING
    was_seen = verdict.caption and verdict.caption.measurements.text_flag is not TextFlag.IMAGE_GONE
    return Merit.CAPTION_REJECTED if verdict.reason is Reason.CAPTION_REJECTED and was_seen else Merit.DROPPED
