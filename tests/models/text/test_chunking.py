import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.text.chunking import MAX_WINDOWS, windows
from tests.support import photo


def fits(text):
    return len(text) <= 40


@given(st.text("ab .,。猫", max_size=150).map(str.strip))
def test_windows_fit_and_leave_nothing_out(text):
    pieces = windows(text, fits)
    assert all(map(fits, pieces))
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")


def test_a_huge_text_is_sampled_from_end_to_end():
    pieces = windows(" ".join(f"Sentence {n}." for n in range(1000)), fits)
    assert len(pieces) == MAX_WINDOWS and all(piece.startswith("Sentence") for piece in pieces)
    assert int(pieces[-1].split()[1].rstrip(".")) > 900


def test_a_long_caption_is_judged_on_all_of_it(b32):
    cat = "A tabby cat with green eyes looks at the camera. Its whiskers are white and its nose is pink. " * 4
    other = "A cargo ship leaves the harbour at dawn, piled with containers, and tugboats follow it out to sea. " * 12
    (image,) = b32.embed_images([b32.preprocess(photo())])
    true, true_opening, true_ending, wrong = b32.embed_texts([cat * 3, cat + other, other + cat, other]) @ image
    assert true - 0.05 > max(true_opening, true_ending)
    assert np.isclose(true_opening, true_ending, atol=0.02) and true_ending > wrong + 0.01
