import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.texts import labelled_texts
from pairsift.models.text.language import language_of
from tests.support import jsonl


@pytest.mark.parametrize("tag", ["zh-CN", "ZH", "zho", "chi", "cmn", " zh_Hant_TW "])
def test_the_crawlers_tag_is_read_in_any_spelling(tag):
    assert (language_of("東京駅", tag), language_of("東京駅")) == ("zh", "ja")


@pytest.mark.parametrize(
    ("text", "tag", "lang"),
    [
        ("a couple of buckets in a white room", "zh", "en"),
        ("A camera sits on a tripod connected to a laptop.", "ja", "en"),
        ("A neon sign that reads 拉面 hangs over the door of a restaurant", "zh-CN", "en"),
        ("A camera sits on a tripod connected to a laptop.", "brx", "en"),
        ("A camera sits on a tripod connected to a laptop.", "de", "en"),
        ("Un chien court sur la plage avec une balle", "en-US", "fr"),
        ("Собака бежит по зелёной траве", "en", "ru"),
        ("一只狗在草地上奔跑，这是它的玩具", "ja", "zh"),
        ("公園で遊ぶ子供たち", "zh", "ja"),
        ("一只狗在草地上", "ko", "zh"),
        ("Nikon", "th", "und"),
    ],
)
def test_a_tag_yields_to_the_script_and_to_text_that_is_plainly_another_language(text, tag, lang):
    assert language_of(text, tag) == lang


@pytest.mark.parametrize(
    ("text", "tag", "lang"),
    [
        ("Pes běží po zelené trávě a nese v tlamě míč", "sk", "sk"),
        ("En hund løber på stranden med en bold i munden", "nb", "nb"),
        ("Inja igijima ogwini lolwandle nebhola", "zu", "zu"),
        ("Di dog dey run for di beach with one ball", "pcm", "pcm"),
        ("ek kutta beach par ball ke saath daud raha hai", "hi-Latn", "hi"),
        ("Pas trči po plaži sa loptom", "sr", "sr"),
        ("ከልቢ ኣብ ገምገም ባሕሪ ይጎዪ ኣሎ", "ti", "ti"),
        ("会社概要", "ja", "ja"),
        ("Samsung Galaxy Watch Ultra 케이스", "ko", "ko"),
        ("Coffee Table", "de", "de"),
        ("12 345", "zh", "zh"),
    ],
)
def test_a_tag_holds_for_relatives_for_unknown_languages_and_where_the_text_leaves_doubt(text, tag, lang):
    assert language_of(text, tag) == lang


@given(st.text(), st.sampled_from([None, "en", "zh", "ko", "ru", "brx", "sr-Latn", "tlh", "qaa"]))
def test_any_text_gets_a_code(text, tag):
    assert language_of(text, tag).isalpha()


@pytest.mark.parametrize("tag", [None, "", "und", "unknown", "NA", "nan", "??", "all", "ANY"])
def test_a_tag_that_names_no_language_is_passed_over(tag):
    assert language_of("Ein Hund läuft über die Wiese", tag) == "de"


@pytest.mark.parametrize(
    ("text", "lang"),
    [
        ("", "und"),
        ("dog", "und"),
        ("12 345 😀", "und"),
        ("Phone icon", "und"),
        ("Grizzly bear", "und"),
        ("Lake Tahoe", "und"),
        ("sleep well screenshot 12", "en"),
        ("Cloud ไทย", "th"),
        ("10 µF, 5 Ω", "und"),
        ("Люди стоять і ходять на блошиному ринку.", "uk"),
        ("韩国演员김수현出席发布会", "zh"),
        ("日本歌手ユイ的演唱会现场", "zh"),
        ("ＡＮ ＯＬＤ ＭＡＮ ＷＩＴＨ ＨＩＳ ＤＯＧ", "en"),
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


def test_right_tags_are_hardly_ever_overruled(data):
    rows = [row for row in jsonl(data / "flickr8k/more_languages.jsonl") if row["split"] == "test"]
    overruled = [row["lang"] for row in rows if language_of(row["text"], row["lang"]) != row["lang"]]
    assert "brx" not in overruled and len(overruled) <= 0.001 * len(rows)


def test_at_most_3_in_100_alt_texts_get_a_wrong_language_and_most_get_one(data):
    found = [(language_of(row["text"]), row["lang"]) for row in labelled_texts(data)]
    assert np.mean([lang not in (true, "und") for lang, true in found]) <= 0.03
    assert np.mean([lang == true for lang, true in found if true != "und"]) >= 2 / 3
