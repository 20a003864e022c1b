"""Pieces that several commands put together in the same way."""

import json
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from models.presets import PRESETS
from schemas.policy_file import PolicyFile, default_policy, load_policy, parse_policy, shipped_for

if TYPE_CHECKING:
    from models.measure import Measurer

log = logging.getLogger(f"pairsift.{__name__}")


class ModelChoice:
    """`--model` and `--policy`. The weights load only when needed, so that a refusal comes before a download."""

    def __init__(self, model: str, policy: str | None, device: str | None = None) -> None:
        self.name, self._device = model, device
        self._measurer: Measurer | None = None
        self.named_policy = load_policy(policy) if policy else None

    @property
    def fingerprint(self) -> str:
        if self.name in PRESETS:
            return load_policy(self.name).policy.fingerprint
        return self.measurer().scorer.fingerprint

    def policy(self) -> PolicyFile:
        policy = self.named_policy or default_policy(self.fingerprint, self.name)
        policy.require(self.fingerprint, self.name)
        return policy

    def provisional_policy(self) -> PolicyFile:
        """To route by until a feed has been calibrated. Where none is shipped or named, it accepts every score."""
        if self.named_policy or shipped_for(self.fingerprint):
            return self.policy()
        model = json.dumps(self.name, ensure_ascii=False)
        toml = f'model = {model}\nfingerprint = "{self.fingerprint}"\n\n[default]\nlow = -1.0\nhigh = 1.0\n'
        return parse_policy(toml, "the provisional policy")

    def measurer(self) -> "Measurer":
        if self._measurer is None:
            log.info("Loading %s", self.name)
            from models.measure import Measurer
            from models.scorer import Scorer

            self._measurer = Measurer(Scorer(self.name, self._device))
            if self.name in PRESETS:
                load_policy(self.name).require(self._measurer.scorer.fingerprint, f"the downloaded {self.name}")
        return self._measurer


@contextmanager
def stop_on_signal(event: threading.Event | None = None) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event, and a second one ends the process, which loses nothing either."""
    stop = event or threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
