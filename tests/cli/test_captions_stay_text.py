import json

import pytest

from pairsift.cli.render.terminal import print_table
from pairsift.models.text.language import language_of
from tests.batch.test_inputs import save, tar_bytes
from tests.support import pairsift

HOSTILE = "[bold]\x1b]0;title\x07\x9b2J\r\u202e"


def is_inert(output):
    return output.replace("\n", "").isprintable()


def test_a_table_obeys_neither_markup_nor_escapes(capsys):
    print_table(["domain"], [[f"[/nothing] :dog: {HOSTILE}"]])
    shown = capsys.readouterr().out
    assert "[/nothing] :dog: [bold]" in shown and is_inert(shown)


def test_a_name_in_a_warning_or_an_error_cannot_steer_the_terminal(tmp_path):
    warned = save(tmp_path / "s.tar", tar_bytes([("1.jpg", b"A"), ("1.txt", b"x"), (f"{HOSTILE}.csv", b"")]))
    refused = save(tmp_path / "p.jsonl", json.dumps({"image": "a", "alt": "", "\x1calt": ""}))
    shown = pairsift("submit", warned, refused.rename(tmp_path / f"{HOSTILE}.jsonl"), status=1).stderr
    assert "Not read" in shown and "Error" in shown
    assert shown.count(r"[bold]\u001b]0;title\u0007\u009b2J\u000d\u202e") == 2 and is_inert(shown)


@pytest.mark.parametrize("tag", ["=cmd|' /C calc'!A0", "x-=cmd", "@en", "+en", "-en", "en-\x1b[2J", "<script>"])
def test_the_only_words_in_a_csv_are_language_codes(tag):
    assert language_of("", tag) == "und"
