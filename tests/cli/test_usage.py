import os
import subprocess
import sys

import pytest
import typer.main

from pairsift.cli.main import app
from tests.support import pairsift, write_jsonl


@pytest.fixture
def pairs(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"A")
    return write_jsonl(tmp_path / "p.jsonl", [{"image": "a.jpg", "text": "x"}])


def test_every_command_has_an_example():
    for name, command in typer.main.get_command(app).commands.items():
        assert f"Example: pairsift {name}" in command.help


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pairsift", "run", "--help"], capture_output=True, text=True
    )
    assert "--policy" in result.stdout and "typer" in result.stderr
    assert "torch" not in result.stderr


@pytest.mark.parametrize("arguments", [["run"], ["worker", "dance"], ["score", "p.csv", "--encoding", "klingon"]])
def test_wrong_usage_is_status_2(arguments):
    assert pairsift(*arguments, status=2).stdout == ""


def test_a_policy_for_another_model_is_refused_before_anything_is_written(pairs, tmp_path):
    result = pairsift("run", pairs, "--policy", "classic", "--out", tmp_path / "out", status=1)
    assert "pass --model clip-l14" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_flags_beat_variables_which_beat_the_file(pairs, tmp_path):
    def policy_used(*flags, **variables):
        return pairsift("score", pairs, *flags, status=1, cwd=tmp_path, env=os.environ | variables).stderr

    (tmp_path / "pairsift.toml").write_text('policy = "from-file"\nbootstrap-servers = "for another command"')
    assert "from-file" in policy_used()
    assert "from-variable" in policy_used(PAIRSIFT_POLICY="from-variable")
    assert "from-flag" in policy_used("--policy", "from-flag", PAIRSIFT_POLICY="from-variable")
    (tmp_path / "typo.toml").write_text('polcy = "x"')
    assert "unknown setting polcy" in pairsift("score", pairs, "--config", tmp_path / "typo.toml", status=2).stderr
