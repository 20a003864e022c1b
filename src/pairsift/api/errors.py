"""Rewords errors for a Python caller.

Messages throughout pairsift are written for the command line. Each argument of the API has the name of its flag, so
one rule turns a message about `--text-column` into a message about `text_column`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pairsift.jobs.failures import as_pairsift_errors
from pairsift.schemas.errors import PairsiftError
from pairsift.setting_sources import key_of
from pairsift.settings import GROUPS

# Only our own flags count, so that a user's key or path, such as `a cat --ar 16:9` or `--old.csv`, stays as it is.
_PLAIN_FLAGS = ("after", "blocks", "change-model", "exact", "exclude", "image", "keep-seen", "labels", "run", "yes")
_NAMES = "|".join({*_PLAIN_FLAGS, *(key_of(name) for group in GROUPS for name in group.model_fields)})
_FLAG = rf"(?<![^\s'(])--(?P<flag>{_NAMES})(?![\w/-]|\.\w)"
_FLAG_WITH_VALUE = re.compile(rf"(?<=pass ){_FLAG} (?P<value>(?!or\b|to\b)\S+?)(?=[,.]?(?:\s|$))")
_BARE_FLAG = re.compile(rf"(?P<quote>'?){_FLAG}(?P=quote)")
_COMMAND_WITH_FLAGS = re.compile(r"`(?P<command>pairsift(?: [^`\s-][^`\s]*)+) --(?P<options>[^`]*)`")
_PHRASES = {
    "The same command": "The same call",
    "Run the same command again": "Make the same call again",
    "the --state-dir": "the output folder",
}


@contextmanager
def api_errors() -> Iterator[None]:
    """Turns a failure into a `PairsiftError` that names arguments in place of flags."""
    try:
        with as_pairsift_errors():
            yield
    except PairsiftError as error:
        link: BaseException | None = error
        while link:  # A traceback shows the causes too.
            if isinstance(link, KeyboardInterrupt):
                raise link from None
            if isinstance(link, PairsiftError):
                link.args = (without_flags(str(link)),)
            link = link.__cause__
        raise


def without_flags(message: str) -> str:
    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    message = _COMMAND_WITH_FLAGS.sub(_command_in_words, message)
    message = _FLAG_WITH_VALUE.sub(lambda found: f'`{_argument(found)}="{found["value"]}"`', message)
    return _BARE_FLAG.sub(lambda found: f"`{_argument(found)}`", message)


def _command_in_words(found: re.Match[str]) -> str:
    """Some remedies exist only as a command. Without its options it would do something else, so they are kept."""
    return f"`{found['command']}` (with the options: {found['options'].replace(' --', ', ')})"


def _argument(found: re.Match[str]) -> str:
    return found["flag"].replace("-", "_")
