"""Finds the repository from which Maven itself would fetch Central's artifacts for this user."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from jgo.constants import MAVEN_CENTRAL_URL

from pairsift.schemas.errors import PairsiftError

MIRROR_VARIABLE = "PAIRSIFT_MAVEN_MIRROR"


@dataclass(frozen=True, slots=True)
class Repository:
    url: str
    login: tuple[str, str] | None = field(default=None, repr=False)


def central() -> Repository:
    """Prefers $PAIRSIFT_MAVEN_MIRROR, then a mirror in the user's or Maven's settings.xml, and then Central."""
    if url := os.environ.get(MIRROR_VARIABLE):
        return Repository(url)
    files = [Path.home() / ".m2/settings.xml"]
    files += [Path(home, "conf/settings.xml") for name in ("MAVEN_HOME", "M2_HOME") if (home := os.environ.get(name))]
    settings = [_parse(path) for path in files if path.is_file()]
    mirrors = [mirror for root in settings for mirror in root.iterfind("{*}mirrors/{*}mirror")]
    # As in Maven, a mirror of exactly `central` beats an earlier one that matches by pattern.
    mirrors.sort(key=lambda mirror: _text(mirror, "mirrorOf") != "central")
    for mirror in mirrors:
        patterns = {pattern.strip() for pattern in _text(mirror, "mirrorOf").split(",")}
        if patterns & {"central", "*", "external:*"} and "!central" not in patterns:
            logins = [
                (_text(server, "username"), _text(server, "password"))
                for root in settings
                for server in root.iterfind("{*}servers/{*}server")
                if _text(server, "id") == _text(mirror, "id")
            ]
            return Repository(_text(mirror, "url"), logins[0] if logins else None)
    return Repository(MAVEN_CENTRAL_URL)


def _parse(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise PairsiftError(f"{path} is not valid XML ({error}). Mend it, or set {MIRROR_VARIABLE}.") from error


def _text(element: ElementTree.Element, tag: str) -> str:
    text = element.findtext(f"{{*}}{tag}", "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), text)
