import numpy as np
import pytest

from models.language import language_of
from tests.support import jsonl


@pytest.mark.parametrize("tag", ["zh-CN", "ZH", "zho", "chi", "cmn", " zh_Hant_TW "])
def test_the_crawlers_tag_wins_in_any_spelling(tag):
    assert language_of("A dog runs on the beach", tag) == "zh"


@pytest.mark.parametrize("tag", [None, "", "und", "unknown", "NA", "nan", "??"])
def test_a_tag_that_names_no_language_is_passed_over(tag):
    assert language_of("Ein Hund läuft über die Wiese", tag) == "de"


@pytest.mark.parametrize(
    ("text", "lang"),
    [
        ("", "und"),
        ("dog", "und"),
        ("12 345 😀", "und"),
        ("小狗", "zh"),
        ("三国Ⅱ Ⅲ", "zh"),
        ("iPhone 15 Pro 手机壳 透明", "zh"),
        ("公園で遊ぶ子供たち", "ja"),
        ("공원에서 노는 아이들", "ko"),
        ("A MAN RIDES\nHIS BICYCLE DOWN THE STREET\0", "en"),
        ("A neon sign that reads 拉面 hangs over the door of a restaurant", "en"),
    ],
)
def test_short_and_mixed_text(text, lang):
    assert language_of(text) == lang


def test_a_private_tag_names_no_language():
    assert language_of("小狗", "x-abc") == "zh"


def test_each_flickr8k_language_is_found_97_times_in_100(data):
    rows = [row for row in jsonl(data / "flickr8k/captions.jsonl") if row["split"] == "test"]
    for lang in ("en", "de", "fr", "cs", "ar", "zh"):
        assert np.mean([language_of(row["text"]) == lang for row in rows if row["lang"] == lang]) >= 0.97
