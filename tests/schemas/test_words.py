import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.schemas.words import split_words


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("R2-D2's Straße", {}, "r d s strasse"),
        ("R2-D2's Straße", {"digits": True}, "r2 d2 s strasse"),
        ("नमस्ते, दुनिया", {}, "नमस्ते दुनिया"),
        ("Fred和一只狗。", {}, "fred和一只狗"),
        ("Fred和一只狗。", {"unspaced_chars": 1}, "fred 和 一 只 狗"),
        ("Fred和一只狗。", {"unspaced_chars": 2}, "fred 和一 只狗"),
    ],
)
def test_what_a_word_is(text, options, words):
    assert split_words(text, **options) == words.split()


@given(st.text(st.characters(max_codepoint=127)), st.booleans(), st.sampled_from([None, 1, 2]))
def test_the_shortcut_for_ascii_changes_no_word(text, digits, unspaced_chars):
    options = {"digits": digits, "unspaced_chars": unspaced_chars}
    assert split_words(text, **options) == split_words(f"{text}…", **options)
