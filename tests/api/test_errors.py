import ast
import re
from pathlib import Path

import pytest
import typer.main

import pairsift
from pairsift import Pair, PairsiftError
from pairsift.api.errors import api_errors, without_flags
from pairsift.api.options import CalibrateOptions, RunOptions
from pairsift.cli.main import app
from tests.support import write_jsonl

FLAG = re.compile(r"(?<![\w-])--[a-z]")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pairsift.run("p.jsonl", "out", policy="classic"), 'pass `model="clip-l14"`, or'),
        (lambda: pairsift.run("p.jsonl", "p.jsonl", recaption=False), "`out` p.jsonl is a file"),
        (lambda: pairsift.run("p.jsonl", "out", encoding="klingon"), "Invalid value for `encoding`: it takes"),
        (lambda: pairsift.run("p.jsonl", "out", detector="x"), "pass `characters` or `adapter`"),
        (lambda: pairsift.run("--old.csv", "out"), "--old.csv"),
        (lambda: pairsift.run([], "out"), "inputs is empty"),
        (lambda: pairsift.run(["p.jsonl", Pair(b"", "")], "out"), "all be paths"),
        (lambda: pairsift.calibrate("p.jsonl", keep=0.3, max_noise=0.1), "`max_noise` and `keep`: they contradict"),
        (lambda: pairsift.Sifter(batch_size=0), "`batch_size`"),
        (lambda: pairsift.Client(""), "`bootstrap_servers`: the list of servers is empty"),
        (lambda: pairsift.Policy("clip-b32"), "Policy.load"),
        (lambda: Pair(None, "x"), "must be bytes, a path or a PIL image, not NoneType"),
        (lambda: Pair(b"", None), "must be a str"),
    ],
)
def test_a_mistake_is_refused_in_the_callers_words(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jpg").write_bytes(b"A")
    write_jsonl(Path("p.jsonl"), [{"image": "a.jpg", "text": "x"}])
    with pytest.raises(PairsiftError, match=re.escape(message)):
        call()
    assert not Path("out").exists()


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="'recaptoin'"):
        pairsift.run("p.jsonl", "out", recaptoin=False)


def test_no_message_beneath_the_api_keeps_a_flag():
    def text_of(node):
        return "".join(
            str(part.value) if type(part) is ast.Constant else "X" for part in getattr(node, "values", [node])
        )

    root = Path(pairsift.__file__).parent
    files = [path for name in ("schemas", "models", "streams", "batch", "jobs") for path in (root / name).rglob("*.py")]
    raises = [node for path in files for node in ast.walk(ast.parse(path.read_bytes())) if type(node) is ast.Raise]
    calls = [node.exc for node in raises if type(node.exc) is ast.Call]
    texts = [text_of(one) for call in calls for one in call.args if type(one) in (ast.Constant, ast.JoinedStr)]
    with_flags = [text for text in texts if FLAG.search(text)]
    assert len(with_flags) > 20
    assert [text for text in map(without_flags, with_flags) if FLAG.search(text)] == []


def test_rewording_changes_neither_a_users_text_nor_what_a_command_does():
    assert without_flags(key := "The pair 'a cat --ar 16:9' in /data/set --v 5/a.csv") == key
    assert without_flags("Try `pairsift replay --dry-run --lang en`.") == (
        "Try `pairsift replay` (with the options: dry-run, lang en)."
    )


def test_ctrl_c_stays_a_keyboard_interrupt():
    with pytest.raises(KeyboardInterrupt), api_errors():
        raise pairsift.Interrupted("Interrupted.") from KeyboardInterrupt()


def test_every_flag_that_a_message_may_name_is_a_keyword():
    commands, own = (
        typer.main.get_command(app).commands,
        {"inputs", "out", "model", "policy", "rules", "device", "config"},
    )
    flags = {name: {parameter.name for parameter in commands[name].params} - own for name in ("run", "calibrate")}
    assert flags["run"] - RunOptions.__annotations__.keys() == {"batch_size", "no_recaption"}
    assert flags["calibrate"] - CalibrateOptions.__annotations__.keys() == {
        "bootstrap_servers",
        "topic_prefix",
        "kafka",
    }
