"""The operator's own librdkafka settings, such as TLS and SASL."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.limits import MIB

VARIABLES = "PAIRSIFT_KAFKA_"
SERVERS = "bootstrap.servers"
ALIASES = {"sasl.mechanisms": "sasl.mechanism", "metadata.broker.list": SERVERS, "request.required.acks": "acks"}
# Exactly-once rests on these. Each may be given only at the value that pairsift uses, if it has just one.
FIXED = {
    "acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "enable.auto.offset.store": ("false",),
    "enable.partition.eof": ("true",),
    "auto.offset.reset": ("error",),
    "group.protocol": ("classic",),
    "partition.assignment.strategy": ("range",),
    "delivery.report.only.error": ("false",),
    **dict.fromkeys(("group.id", "group.instance.id", "transactional.id"), ()),
}

_SECRET = re.compile(r"password|secret|passphrase|key\.pem|jaas|oauthbearer\.config")
# Kubernetes sets such variables by itself if there is a Service named pairsift-kafka.
_SERVICE_LINK = re.compile(r"(^|_)(SERVICE_(HOST|PORT)|PORT)(_|$)")


@dataclass(frozen=True, slots=True)
class Connection:
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)

    def scrub(self, text: str) -> str:
        """Hides the secrets in a message, since librdkafka quotes a value that it refuses."""
        for name, value in self.settings.items():
            if value and _SECRET.search(name):
                text = text.replace(value, "***")
        return text


def read_connection(given: Sequence[str], variables: Mapping[str, str], *, variables_win: bool = False) -> Connection:
    """Merges and checks the Kafka settings from --kafka and the environment.

    Each item of `given` is a file or a NAME=VALUE. A NAME=VALUE overrides a variable, unless `variables_win` is set,
    and both override a file.
    """
    settings = _merge(given, variables, variables_win=variables_win)
    settings.pop(SERVERS, None)  # `Cluster` takes the servers separately: see `servers_in`.
    for name in settings.keys() & FIXED.keys():
        if settings.pop(name).lower() not in FIXED[name]:
            raise PairsiftError(f"The Kafka setting {name} is pairsift's own: with another, pairs could be lost.")
    if "sasl.username" in settings and "sasl.mechanism" not in settings:
        raise PairsiftError("The Kafka setting sasl.mechanism is missing: SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN.")
    # Without security.protocol, librdkafka would ignore these settings and send everything in the clear.
    for family, protocol in (("sasl.", "SASL_SSL"), ("ssl.", "SSL")):
        if any(name.startswith(family) for name in settings):
            settings.setdefault("security.protocol", protocol)
    return Connection(settings)


def servers_in(given: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """Returns the `bootstrap.servers` among these settings, if there is one."""
    return _merge(given, variables, variables_win=False).get(SERVERS)


def _merge(given: Sequence[str], variables: Mapping[str, str], *, variables_win: bool) -> dict[str, str]:
    # Path.is_file would fail on a long password, and quote it.
    files = [Path(item) for item in given if "=" not in item or os.path.isfile(item)]  # noqa: PTH113
    from_variables = [
        (name.removeprefix(VARIABLES).replace("__", "\0").replace("_", ".").replace("\0", "_"), value.rstrip("\r\n"))
        for name, value in variables.items()
        if name.startswith(VARIABLES) and not _SERVICE_LINK.search(name)
    ]
    inline = [item.partition("=")[::2] for item in given if Path(item) not in files]
    pairs = [pair for file in files for pair in _read_file(file)]
    pairs += inline + from_variables if variables_win else from_variables + inline
    return {ALIASES.get(key := name.strip().lower(), key): value for name, value in pairs}


def _read_file(path: Path) -> list[tuple[str, str]]:
    """Reads a file of NAME=VALUE lines. No error quotes a line, since it may hold a password."""
    if not os.path.isfile(path):  # noqa: PTH113
        raise PairsiftError("--kafka takes NAME=VALUE, or a file of such lines. One of those given is neither.")
    if path.stat().st_size > MIB:
        raise PairsiftError(f"{path} is over the limit of 1 MiB.")
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n")]
    except UnicodeError:
        raise PairsiftError(f"{path} is not in UTF-8.") from None
    pairs = []
    for number, line in enumerate(lines, start=1):
        if setting := re.fullmatch(r"(\w+(?:\.\w+)+|acks|debug|\w+_level)\s*[=:]\s*(.*)", line, re.I):
            pairs.append((setting[1], setting[2]))
        elif line and not line.startswith(("#", "!")):
            raise PairsiftError(f"{path} line {number} is not NAME=VALUE, with the name of a librdkafka setting.")
    return pairs
