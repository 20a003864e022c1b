"""Edits the text of a policy, and keeps its comments. Keys are matched in any letter case, as when it is read."""

import tomllib
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

Key = tuple[str, ...]


def find(document: tomlkit.TOMLDocument, key: Key) -> Any:
    """Returns the value at this path of keys, or None."""
    value: Any = document
    for name in key:
        value = value.get(_spelling(value, name)) if isinstance(value, dict) else None
    return value


def remove(document: tomlkit.TOMLDocument, key: Key) -> None:
    table = find(document, key[:-1])
    del table[_spelling(table, key[-1])]


def put(document: tomlkit.TOMLDocument, key: Key, value: Any) -> None:
    if find(document, key[:-1]) is None:
        put(document, key[:-1], tomlkit.table(is_super_table=True))
    table = find(document, key[:-1])
    is_nested = isinstance(table, InlineTable) and isinstance(value, Table)
    table[_spelling(table, key[-1])] = value.unwrap() if is_nested else value


def text_of(document: tomlkit.TOMLDocument) -> str:
    """Returns the edited text. tomlkit garbles a table that is added beside dotted keys, and then the comments go."""
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text := tomlkit.dumps(document)) == document.unwrap():
            return text
    return tomlkit.dumps(document.unwrap())


def _spelling(table: dict[str, Any], name: str) -> str:
    return next((key for key in table if key.strip().lower() == name), name)
