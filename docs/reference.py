"""Writes reference.md from the commands and the settings. After a change to either, run `python docs/reference.py`."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer.main

from pairsift.cli.flags import groups_of
from pairsift.cli.main import app
from pairsift.setting_sources import flag_of, key_of, variable_of
from pairsift.settings import GROUPS

PAGE = Path(__file__).with_suffix(".md")

INTRODUCTION = """\
<!-- docs/reference.py writes this page. Change the help texts in the code, and run it. -->
# Reference

This page lists every command with its arguments and flags, and then every [setting](#settings). A setting is a flag
that can also be a variable or a key in a TOML file; [settings.md](settings.md) says which of them wins. Every command
also takes `--config FILE`, which names that file, and `--help`. `pairsift --version` prints the version."""

SETTINGS = """\
## Settings

A setting has a further row where its meaning or its default differs in some commands."""

# typer does not export the classes of its commands and parameters.
Command = Parameter = Any


def render() -> str:
    commands = dict(_leaves(typer.main.get_command(app)))
    contents = [[f"[`{name}`](#{name.replace(' ', '-')})", _summary(command)] for name, command in commands.items()]
    parts = [INTRODUCTION, _table(["command", "what it does"], contents)]
    for name, command in commands.items():
        parts += _section(name, command)
    parts += [SETTINGS, _table(["flag", "variable", "key", "default", "meaning"], _setting_rows(commands))]
    return "\n\n".join(parts) + "\n"


def _leaves(command: Command, path: str = "") -> Iterator[tuple[str, Command]]:
    """Yields each command that can be run, under its whole name, such as `policy apply`."""
    if not hasattr(command, "commands"):
        yield path.strip(), command
    for name, child in getattr(command, "commands", {}).items():
        yield from _leaves(child, f"{path} {name}")


def _summary(command: Command) -> str:
    return " ".join(command.help.split()).partition(". ")[0].removesuffix(".") + "."


def _section(name: str, command: Command) -> Iterator[str]:
    description, _, example = command.help.partition("Example: ")
    yield from (f"## {name}", description.strip(), f"```sh\n{example.strip()}\n```")
    settings = _settings_of(command)
    if own := [one for one in command.params if one.name not in (*settings, "config")]:
        yield _table(["argument or flag", "default", "meaning"], ([_usage(one), *_describe(one)] for one in own))
    yield f"Its [settings](#settings) are {', '.join(f'`{flag_of(setting)}`' for setting in settings)}."


def _settings_of(command: Command) -> dict[str, Parameter]:
    groups = groups_of(inspect.unwrap(command.callback)).values()
    names = {name for group, flags in groups for name in flags.names(group)}
    return {parameter.name: parameter for parameter in command.params if parameter.name in names}


def _setting_rows(commands: dict[str, Command]) -> Iterator[list[str]]:
    # The settings keep the order of their definition, because a help text may refer to the one before it.
    for setting in dict.fromkeys(name for group in GROUPS for name in group.model_fields):
        variants = defaultdict(list)
        for name, command in commands.items():
            if parameter := _settings_of(command).get(setting):
                variants[_usage(parameter), *_describe(parameter)].append(f"`{name}`")
        usual, *others = sorted(variants, key=lambda variant: -len(variants[variant]))
        yield [usual[0], f"`{variable_of(setting)}`", f"`{key_of(setting)}`", *usual[1:]]
        for usage, default, meaning in others:
            yield [f"{usage} in {', '.join(variants[usage, default, meaning])}", "", "", default, meaning]


def _usage(parameter: Parameter) -> str:
    if parameter.param_type_name == "argument":
        return f"`{parameter.metavar or parameter.name.upper()}`"
    flags, kind = ", ".join(sorted(parameter.opts, key=len)), parameter.type_descriptor.annotation
    if parameter.is_flag:
        return f"`{flags}`"
    value = "|".join(get_args(kind)) if get_origin(kind) is Literal else "VALUE" if parameter.min is None else "N"
    return f"`{flags} {parameter.metavar or value}`"


def _describe(parameter: Parameter) -> tuple[str, str]:
    """Returns a parameter's default and its meaning, as cells of a table."""
    text = parameter.help or ""
    meaning, _, worded = text.removesuffix("[required]").strip().partition(" Default: ")
    if parameter.required or text.endswith("[required]"):
        default = "required"
    elif worded or isinstance(parameter.show_default, str):
        default = worded.removesuffix(".") or parameter.show_default
    elif parameter.default is False:
        default = "off"
    else:
        default = f"`{parameter.default}`" if parameter.show_default and parameter.default is not None else ""
    low, high = parameter.min, parameter.max
    if low is not None:
        meaning += f" It takes {low} or more." if high is None else f" It takes {low} to {high}."
    if parameter.multiple and "repeated" not in meaning:
        meaning += " It can be repeated."
    return default, meaning


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
