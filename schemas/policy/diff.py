"""Lists the settings in which two policies differ, whatever their files' comments and order."""

from collections.abc import Iterator
from typing import Any

from pairsift.schemas.policy.model import Policy


def differences(old: Policy | None, new: Policy) -> list[str]:
    before, after = (dict(_settings(policy.model_dump())) if policy else {} for policy in (old, new))
    lines = []
    for name in sorted(before.keys() | after.keys()):
        if name not in after:
            lines.append(f"- {name}{before[name]}")
        elif name not in before:
            lines.append(f"+ {name}{after[name]}")
        elif before[name] != after[name]:
            lines.append(f"~ {name}{before[name]} -> {after[name].removeprefix(': ')}")
    was = [name for name in (old.rules if old else ()) if name in new.rules]
    if was != (now := [name for name in new.rules if name in was]):
        lines.append(f"~ the order of the rules: {', '.join(was)} -> {', '.join(now)}")
    return lines


def _settings(table: dict[str, Any], path: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        name = path + (key if key.isidentifier() else repr(key))
        if isinstance(value, dict):
            yield from _settings(value, f"{name}.")
        elif isinstance(value, set | frozenset):
            yield from ((f"{name}: {member!r}", "") for member in value)
        elif value is not None:
            yield name, f": {value!r}"
