"""Precedence, for every setting of every command. The commands are parsed in this process, and most are not run."""

import functools
import inspect
import itertools
import json
import os
import socket
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import pytest
import typer
import typer.main
from pydantic import SecretStr, ValidationError

from pairsift.cli.flags import with_settings
from pairsift.cli.main import app
from pairsift.jobs.wiring import cluster_of
from pairsift.schemas.errors import PairsiftError
from pairsift.setting_sources import SettingError, Settings, Source, flag_of, variable_of
from pairsift.settings import GROUPS, ClusterSettings
from pairsift.streams.kafka.reader import Reader
from pairsift.streams.state.block_list import BlockList
from tests.support import B32, apply, pairsift, write_jsonl

FIELDS = {name: field for group in GROUPS for name, field in group.model_fields.items()}
LOCAL = "127.0.0.1:9092"  # Only ever compared, and never connected to.
# Three valid values each, for the settings that do not take any text or any small number.
SPECIAL = {
    "encoding": ["cp1252", "gb18030", "utf-16"],
    "caption_lang": ["de", "fr", "ja"],
    "unreadable": ["de", "fr,ko", "ja"],
    "windows": ["1m", "2m,3h", "30s"],
    "thresholds": ["0.1", "0.1,0.2", "0:0.5:0.1"],
    "rules": ["match", "standard", "t2i"],
    "stuck_after": [1.5, 2.5, 3.5],
}
# The flags that borrow a setting's name for something else.
BORROWED = {
    ("calibrate", "out"),
    ("demo", "out"),
    ("detector eval", "html"),
    ("detector train", "out"),
    ("export", "format"),
    ("gold label", "out"),
    ("gold label", "port"),
    ("gold sample", "out"),
    ("gold train", "out"),
    ("policy apply", "rules"),
    ("replay", "policy"),
    ("run", "format"),
}


def leaves(command, path=()):
    if not hasattr(command, "commands"):
        return {" ".join(path): command}
    return {key: leaf for name, one in command.commands.items() for key, leaf in leaves(one, (*path, name)).items()}


COMMANDS = leaves(typer.main.get_command(app))
NAMED_LIKE_A_SETTING = {
    (command, name)
    for command, leaf in COMMANDS.items()
    for name in FIELDS
    if any(flag_of(name) in parameter.opts for parameter in leaf.params)
}


@functools.cache
def twin(command):
    """A command with the same signature, which keeps its arguments and does nothing."""
    received, one = {}, typer.Typer(add_completion=False)
    one.command()(
        with_settings(functools.wraps(inspect.unwrap(COMMANDS[command].callback))(lambda **got: received.update(got)))
    )
    return typer.main.get_command(one), received


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Replaces the PAIRSIFT_ variables and ./pairsift.toml."""
    monkeypatch.chdir(tmp_path)

    def configure(variables=None, file=None):
        for name in [name for name in os.environ if name.startswith("PAIRSIFT_")]:
            monkeypatch.delenv(name)
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        Path("pairsift.toml").write_text("".join(f"{key} = {json.dumps(v)}\n" for key, v in (file or {}).items()))

    return configure


@pytest.fixture
def parse(configure):
    """The arguments that a command would be called with."""

    def parse(command, *flags, variables=None, file=None):
        variables, file, (parser, received) = dict(variables or {}), dict(file or {}), twin(command)
        Path("score").touch()  # It does as a file and as a role.
        needed = []
        for parameter in parser.params:
            if parameter.required:
                needed += ["score"] if parameter.param_type_name == "argument" else [parameter.opts[0], "score"]
            elif "[required]" in (parameter.help or ""):
                file.setdefault(parameter.name, "score")
        configure(variables, file)
        parser.main([*needed, *flags], standalone_mode=False)
        return dict(received)

    return parse


def group_with(name, arguments):
    (group,) = (one for one in arguments.values() if isinstance(one, Settings) and name in type(one).model_fields)
    return group


def plain(value):
    """As it would stand in the file."""
    if isinstance(value, tuple):
        return list(map(plain, value))
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return str(value) if isinstance(value, Path) else value


def samples(name):
    annotation = FIELDS[name].annotation
    kinds = [annotation, *get_args(annotation)]
    if name in SPECIAL:
        return SPECIAL[name]
    if get_origin(annotation) is tuple:
        return [["a=1", "b=2"], ["c=3"], ["[d]", "e,f"]]
    if choices := next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), None):
        return [choices[0], choices[1], choices[0]]
    for kind, values in ((bool, [True, False, True]), (int, [3, 4, 6]), (float, [0.01, 0.02, 0.03])):
        if kind in kinds:
            return values
    return ["one", "two words", "null"]


def give(name, values):
    """The arguments of `parse` that set `name` from each source in `values`."""
    flags, variables, file = [], {}, {}
    for source, value in values.items():
        items = list(map(str, value if isinstance(value, list) else [value]))
        if source is Source.FLAG:
            flags = [flag_of(name)] if value is True else [f"{flag_of(name)}={item}" for item in items]
        elif source is Source.VARIABLE:
            variables = {variable_of(name): " ".join(items)}
        else:
            file = {name: value}
    return flags, {"variables": variables, "file": file}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_flag_beats_a_variable_which_beats_the_file_which_beats_the_default(command, parse):
    names = [name for one, name in sorted(NAMED_LIKE_A_SETTING - BORROWED) if one == command]
    assert bool(names) == (command != "apply-increment")  # Only that command has no setting.
    for name in names:
        untouched = group_with(name, parse(command))
        field, values = type(untouched).model_fields[name], samples(name)
        values = dict(zip([Source.FILE, Source.VARIABLE, Source.FLAG], values, strict=True))
        cases = [dict(some) for count in (1, 2, 3) for some in itertools.combinations(values.items(), count)]
        if not field.is_required():
            assert (getattr(untouched, name), untouched.is_given(name)) == (field.default, False), name
        if not field.is_required() and field.default:  # A value that equals the default is given all the same.
            other = next(value for value in values.values() if value != field.default)
            cases += [{Source.FILE: other, Source.VARIABLE: field.default}]
            cases += [{Source.VARIABLE: other, Source.FLAG: field.default}]
        for case in cases:
            flags, others = give(name, case)
            group = group_with(name, parse(command, *flags, **others))
            assert (plain(getattr(group, name)), group.source(name)) == (case[max(case)], max(case)), (name, case)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_setting_that_a_command_lacks_changes_nothing_in_it(command, parse):
    lacking = {name: samples(name)[0] for name in FIELDS if (command, name) not in NAMED_LIKE_A_SETTING - BORROWED}
    variables = {variable_of(name): str(value) for name, value in lacking.items()}
    assert parse(command, file=lacking) == parse(command, variables=variables) == parse(command)


@pytest.mark.parametrize("command", ["calibrate", "detector train", "gold sample"])
def test_the_folder_of_a_run_is_no_other_commands_output(command, configure):
    configure({"PAIRSIFT_OUT": "out"}, {"out": "out", "characters": "cast.toml"})
    with pytest.raises(typer.BadParameter) as caught:
        COMMANDS[command].main(["pairsift.toml"], standalone_mode=False)
    assert "Missing option '--out'" in caught.value.format_message()


@pytest.mark.parametrize(
    ("flags", "folder"), [([], "set"), (["--run", "run"], "run"), (["--run", "run", "--out", "set"], "set")]
)
@pytest.mark.parametrize("source", [Source.FILE, Source.VARIABLE])
def test_only_a_flag_takes_the_export_of_a_run_elsewhere(flags, folder, source, configure, monkeypatch):
    written = []
    monkeypatch.setattr("pairsift.cli.commands.stream.open_pipeline", lambda *_, **__: nullcontext())
    monkeypatch.setattr(
        "pairsift.jobs.export.export_to", lambda _, out, *__: written.append(out) or pytest.fail("Enough.")
    )
    configure(**give("out", {source: "set"})[1])
    with pytest.raises(pytest.fail.Exception):
        COMMANDS["export"].main(flags, standalone_mode=False)
    assert written == [Path(folder)]


def ways_to_name_servers():
    """The most explicit comes first. Each has the flags, the variables and the file's lines."""
    return [
        lambda servers: (["--bootstrap-servers", servers], {}, {}),
        lambda servers: (["-X", f"bootstrap.servers={servers}"], {}, {}),
        lambda servers: (["--kafka", properties(servers)], {}, {}),
        lambda servers: ([], {"PAIRSIFT_BOOTSTRAP_SERVERS": servers}, {}),
        lambda servers: ([], {"PAIRSIFT_KAFKA_BOOTSTRAP_SERVERS": servers}, {}),
        lambda servers: ([], {"PAIRSIFT_KAFKA": properties(servers)}, {}),
        lambda servers: ([], {}, {"bootstrap-servers": servers}),
        lambda servers: ([], {}, {"kafka": [f"metadata.broker.list={servers}"]}),
    ]


def properties(servers):
    (path := Path(f"{servers}.properties")).write_text(f"bootstrap.servers={servers}\n")
    return str(path)


@pytest.mark.parametrize("first", range(8))
@pytest.mark.parametrize("servers", [LOCAL, "staging.invalid:1"])
def test_the_most_explicit_servers_win(first, servers, parse):
    winner, *losers = ways_to_name_servers()[first:]
    for loser in [lambda _: ([], {}, {}), *losers]:
        flags, variables, file = zip(winner(servers), loser("production.invalid:1"), strict=True)
        arguments = parse("block", *flags[0], *flags[1], variables=variables[0] | variables[1], file=file[0] | file[1])
        assert cluster_of(arguments["kafka"]).bootstrap_servers == servers


@pytest.mark.parametrize("flags", [["--bootstrap-servers", ""], ["-X", "bootstrap.servers="]])
def test_empty_servers_lead_to_no_other_cluster(flags, parse):
    arguments = parse("block", *flags, variables={"PAIRSIFT_BOOTSTRAP_SERVERS": "production.invalid:1"})
    with pytest.raises(SettingError, match="servers is empty"):
        cluster_of(arguments["kafka"])


def test_run_uses_a_cluster_that_is_named_for_it_and_else_its_own_broker(configure, monkeypatch, tmp_path):
    def started_with(flags, variables, file):
        configure(variables, file)
        COMMANDS["run"].main([str(pairs), "--out", "out", "--no-recaption", *flags], standalone_mode=False)
        return started.settings

    pairs, started = write_jsonl(tmp_path / "p.jsonl", [{"image": "score", "text": "x"}]), SimpleNamespace()
    Path("score").touch()
    monkeypatch.setattr("pairsift.jobs.run.run", lambda *arguments: setattr(started, "settings", arguments[3]))
    monkeypatch.setattr("pairsift.cli.commands.files.print_tally", lambda *_: None)
    runs = [started_with(*way(LOCAL)) for way in ways_to_name_servers()]
    used = [settings.cluster and settings.cluster.bootstrap_servers for settings in runs]
    assert used == [LOCAL, LOCAL, LOCAL, LOCAL, None, None, LOCAL, None]
    assert {settings.topic_prefix for settings in runs} == {None}
    assert started_with(["-X", "debug=broker"], {}, {}).cluster is None
    assert started_with(["--bootstrap-servers", ""], {"PAIRSIFT_BOOTSTRAP_SERVERS": LOCAL}, {}).cluster is None
    assert started_with(["--topic-prefix", "pairsift."], {}, {}).topic_prefix == "pairsift."


def test_block_stays_away_from_the_cluster_in_the_environment(topic_set, configure):
    apply(topic_set, B32)
    with socket.create_server(("127.0.0.1", 0)) as production:
        configure({"PAIRSIFT_BOOTSTRAP_SERVERS": f"127.0.0.1:{production.getsockname()[1]}"}, {"state-dir": "state"})
        servers = f"bootstrap.servers={topic_set.cluster.bootstrap_servers}"
        pairsift("block", "--image", "a" * 64, "-X", servers, "--topic-prefix", topic_set.cluster.prefix)
        production.setblocking(False)
        with pytest.raises(BlockingIOError):
            production.accept()
    with Reader(topic_set.cluster) as reader:
        assert "a" * 64 in BlockList(topic_set.cluster, reader).digests


def test_servers_that_a_program_passes_beat_a_variable(configure):
    configure({"PAIRSIFT_KAFKA_BOOTSTRAP_SERVERS": "production.invalid:1"})
    settings = ClusterSettings(bootstrap_servers=LOCAL)
    assert cluster_of(settings).bootstrap_servers == LOCAL and not settings.is_given("topic_prefix")


def test_a_kafka_variable_beats_the_file_and_not_a_flag(parse):
    others = {"variables": {"PAIRSIFT_KAFKA_CLIENT_ID": "variable"}, "file": {"kafka": "client.id=file"}}
    for flags, winner in ([], "variable"), (["-X", "client.id=flag"], "flag"):
        assert cluster_of(parse("audit", *flags, **others)["kafka"]).connection.settings == {"client.id": winner}


def test_of_settings_that_exclude_each_other_the_most_explicit_is_used(parse):
    aims = parse("calibrate", "--max-noise", "0.1", file={"keep": 0.3})["aims"]
    assert aims.one_of("keep", "max_noise") == "max_noise"
    tuning = parse("detector train", variables={"PAIRSIFT_NO_NEGATIVES": "0"}, file={"negatives": "cats"})["tuning"]
    assert tuning.one_of("negatives", "no_negatives") == "negatives"
    with pytest.raises(SettingError, match=r"keep in pairsift\.toml and max-noise in pairsift\.toml"):
        parse("calibrate", file={"keep": 0.3, "max-noise": 0.1})["aims"].one_of("keep", "max_noise")


@pytest.mark.parametrize(
    ("flags", "variables", "file", "message"),
    [
        (["--windows", "2d"], {}, {}, "for '--windows': it takes up to 4"),
        ([], {"PAIRSIFT_BATCH_SIZE": "0"}, {"batch-size": 1}, "for PAIRSIFT_BATCH_SIZE: "),
        ([], {"PAIRSIFT_BATCH_WAIT": "nan"}, {}, "for PAIRSIFT_BATCH_WAIT: "),
        ([], {"PAIRSIFT_UNTIL_IDLE": "hunter2"}, {}, "for PAIRSIFT_UNTIL_IDLE: "),
        ([], {}, {"batch_size": True}, "for batch-size in pairsift.toml: "),
        ([], {}, {"vlm-api-key": ["hunter2"]}, "for vlm-api-key in pairsift.toml: "),
        ([], {}, {"kafka": [["sasl.password=hunter2"]]}, "for kafka in pairsift.toml: "),
        ([], {}, {"dry-run": True}, "for pairsift.toml: it has the unknown setting dry-run"),
        ([], {"PAIRSIFT_CONFIG": "gone.toml"}, {}, "for gone.toml (named by PAIRSIFT_CONFIG): it cannot be read"),
    ],
)
def test_an_error_names_its_source_and_not_the_value(flags, variables, file, message, parse):
    with pytest.raises(typer.BadParameter) as caught:
        parse("worker", *flags, variables=variables, file=file)
    assert message in caught.value.format_message() and "hunter2" not in caught.value.format_message()


def test_a_later_failure_names_the_source_too(parse):
    with pytest.raises(PairsiftError, match="Set by PAIRSIFT_KAFKA") as caught:
        cluster_of(parse("audit", variables={"PAIRSIFT_KAFKA": "hunter2"})["kafka"])
    assert "hunter2" not in str(caught.value)


def test_groups_are_frozen_and_show_no_secret(parse):
    secrets = {variable_of(name): "hunter2" for name in FIELDS if name.endswith("key")}
    for command in ("worker", "judge"):
        arguments = parse(command, variables=secrets, file={"kafka": "sasl.password=hunter2"})
        assert "hunter2" not in repr(arguments)
    with pytest.raises(ValidationError, match="frozen"):
        arguments["reading"].encoding = "cp1252"


def test_what_only_looks_like_a_setting_is_ignored(parse):
    Path(".env").write_text("PAIRSIFT_MODEL=clip-l14\n")
    links = {"PAIRSIFT_PORT": "tcp://10.0.0.1:80", "PAIRSIFT_METRICS_PORT": "tcp://10.0.0.2:9464"}
    others = {"PAIRSIFT_SERVICE_HOST": "10.0.0.1", "PAIRSIFT_POLICY": "", "pairsift_device": "cuda", "MODEL": "x"}
    for command in ("worker", "broker"):
        assert parse(command) == parse(command, variables=links | others)
    assert not parse("worker")["scoring"].is_given("model")


def test_a_named_file_replaces_the_default_one(parse):
    Path("a.toml").write_text('\ufeffModel = "a"\nALLOW_IMAGES = "file:///my pictures/"')
    Path("b.toml").write_text('model = "b"')
    others = {"variables": {"PAIRSIFT_CONFIG": "a.toml"}, "file": {"policy": "unread"}}
    arguments = parse("score", **others)
    assert (arguments["scoring"].model, arguments["scoring"].policy) == ("a", None)
    assert arguments["store"].allow_images == ("file:///my pictures/",)
    assert parse("score", "--config", "b.toml", **others)["scoring"].model == "b"
