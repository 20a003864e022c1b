"""Turns the groups of settings in a command's signature into its flags."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic import SecretStr

from pairsift.setting_sources import ConfigFile, SettingError, Settings, flag_of, variable_of
from pairsift.settings import GROUPS, Help

DEFAULT_CONFIG = Path("pairsift.toml")

Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        help="A TOML file of defaults, named like the flags. ./pairsift.toml is read when it exists.",
        envvar=variable_of("config"),
        show_envvar=False,
    ),
]


@dataclass(frozen=True, slots=True)
class Flags:
    """Fits a group to one command, as in `Annotated[ModelSettings, Flags(only=["model"])]`.

    A setting that is left out has no flag, and keeps its default whatever a variable or the file says. A text in
    `help` replaces the setting's own help, and hides its default.
    """

    only: Collection[str] | None = None
    without: Collection[str] = ()
    help: Mapping[str, str] = field(default_factory=dict)

    def names(self, group: type[Settings]) -> list[str]:
        return [name for name in self.only or group.model_fields if name not in self.without]


def groups_of(command: Callable[..., None]) -> dict[str, tuple[type[Settings], Flags]]:
    """Finds the parameters of an undecorated command whose type is a group of settings."""
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        hint = parameter.annotation
        group, flags = get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, Flags())
        if group in GROUPS:
            groups[name] = group, flags
    return groups


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--config`, and a flag for each setting of each parameter whose type is a group.

    Its other parameters go to typer as they are, so that no variable and no line of the file reaches them.
    """
    groups, signature = groups_of(command), inspect.signature(command)
    own = [name for name in signature.parameters if name not in groups]
    parameters: list[inspect.Parameter] = []
    for name, parameter in signature.parameters.items():
        parameters += _options(*groups[name]) if name in groups else [parameter.replace(kind=parameter.KEYWORD_ONLY)]
    parameters += [_parameter("config", Config, None), _parameter("context", typer.Context, None)]

    @functools.wraps(command)
    def run(context: typer.Context, config: Path | None, **values: Any) -> None:
        typed = {name: value for name, value in values.items() if _was_typed(context, name)}
        path = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
        try:
            file = ConfigFile.read(path, GROUPS) if path else ConfigFile()
        except SettingError as error:
            named_by = f" (named by {variable_of('config')})" if config and not _was_typed(context, "config") else ""
            raise typer.BadParameter(error.problem, param_hint=error.where + named_by) from None
        try:
            loaded = {name: group.load(flags.names(group), typed, file) for name, (group, flags) in groups.items()}
            command(**{name: values[name] for name in own}, **loaded)
        except SettingError as error:
            raise typer.BadParameter(error.problem, param_hint=error.where) from None

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"  # typer does not export the enum.


def _options(group: type[Settings], flags: Flags) -> Iterator[inspect.Parameter]:
    for name in flags.names(group):
        setting = group.model_fields[name]
        about = next(item for item in setting.metadata if isinstance(item, Help))
        bounds = {key: getattr(item, key) for item in setting.metadata for key in ("ge", "le") if hasattr(item, key)}
        kind: Any = setting.annotation
        text, default = flags.help.get(name, about.text), setting.default
        if group.repeats(name):
            kind, default = list[str] | None, None
        elif SecretStr in get_args(kind):
            kind = str | None
        elif setting.is_required():  # The flag itself is optional, since a variable or the file may set it.
            kind, default, text = kind | None, None, f"{text}  [required]"
        option = typer.Option(
            flag_of(name),
            *filter(None, [about.short_flag]),
            help=text,
            metavar=about.metavar,
            min=bounds.get("ge"),
            max=bounds.get("le"),
            show_default=name not in flags.help and (about.default or default != ""),
        )
        yield _parameter(name, Annotated[kind, option], default)


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
