"""Assets are the numbers that a policy needs, such as a bank. Each is a safetensors file, named by its hash.

In a policy's file each asset is one line of base64 at the end, so that a copy of the file never loses its bank.
"""

import base64
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress

from pairsift.schemas.errors import PairsiftError

COMMENT = "# The numbers that this policy names by hash. Leave these lines as they are."

_LINE = re.compile(r"""^[ \t]*["']?([0-9a-f]{32})["']?[ \t]*=[ \t]*["']([^"'\n]*+).*+$""", re.MULTILINE)
_HEADING = re.compile(rf"^(?:{re.escape(COMMENT)}|[ \t]*\[assets\])[ \t\r]*$", re.MULTILINE)


def asset_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def join_assets(toml: str, assets: Mapping[str, bytes]) -> str:
    lines = [f"{digest} = '{base64.b64encode(data).decode()}'" for digest, data in sorted(assets.items())]
    return "\n".join([toml.rstrip("\n"), "", COMMENT, "[assets]", *lines, ""]) if lines else toml


def split_assets(text: str, name: str) -> tuple[str, dict[str, bytes]]:
    """Returns a file's other lines, which keep their numbers, and its assets by digest."""
    if not (heading := _HEADING.search(text)):
        return text, {}
    assets = {}

    def take(line: re.Match[str]) -> str:
        with suppress(ValueError):
            if asset_digest(data := base64.b64decode(line[2])) == line[1]:
                assets[line[1]] = data
                return ""
        raise PairsiftError(
            f"The asset {line[1]} in {name} has been changed or cut. Copy its line again, or delete the line to use "
            "the pipeline's own copy."
        )

    rest = _HEADING.sub("", _LINE.sub(take, text[heading.start() :]))
    return (text[: heading.start()] + rest).rstrip() + "\n", assets
