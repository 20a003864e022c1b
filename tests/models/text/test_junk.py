import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.text.junk import junk_flag
from pairsift.models.text.language import language_of
from pairsift.schemas.records import TextFlag
from tests.support import jsonl

JUNK = {
    "empty": ["", " \n", "😀😀", "12345", "...", "<br/>", "&nbsp;"],
    "file_name": [
        "IMG_20260915_1422.JPG",
        "DSC_7910",
        "DSCF5440",
        "Summer party 2 (1).png",
        "/media/shop/banner.webp?w=300",
        "9f1c2b7e-3d44-4c1a-9d0e-5b7a1c2d3e4f",
        "Screenshot 2026-01-02 at 10.11.12",
        "微信图片_20260102101112",
        "BT9A9817",
        "shape-bg",
        "team_photo_final",
        "our-new-office-2",
        "логотип_синий",
        "hero@2x",
        "k8JYp30Ey9I",
        "IMG_4299 copia",
        "summer_sale_left card (2)",
        "Captura de pantalla 2026-02-21 a las 12.39.56",
        "ChatGPT Image Apr 3, 2026, 10_11_12 AM",
        "Group 279 (1)",
        "shutterstock 123456789",
        "jane doe V7dZJybxhgc unsplash",
    ],
    "url": ["https://example.com/a/b?c=1", "www.example.org", "example.com/shop"],
    "placeholder": [
        "Click to enlarge",
        "Click here to view the full-size image!",
        "[Photo #2]",
        "No image available",
        "N/A",
        "cardImg",
        "{{ item.caption }}",
        "点击放大图片",
        "点击查看大图",
        "暂无图片",
        "クリックで拡大",
        "이미지 없음",
        "Zum Vergrößern klicken",
        "Cliquez pour agrandir l'image",
        "Haz clic para ampliar",
        "Нажмите для увеличения",
        "اضغط للتكبير",
        "Klikněte pro zvětšení",
        "${posts[i].banner.title}",
        "enter image description here",
        "在这里插入图片描述",
        "This image has an empty alt attribute; its file name is our-new-office.jpg",
        "Dieses Bild hat ein leeres Alt-Attribut. Der Dateiname ist hund.png",
        "May be an image of 2 people",
        "May be an image of text that says '" + "SALE ends on Sunday " * 15 + "'",
        "Peut être une image de 3 personnes et texte",
        "Возможно, это изображение 1 человек",
        "2人、テキストの画像のようです",
        "No photo description available.",
        "Photo by Jane Doe on March 03, 2026. May be an image of dog.",
        "A picture containing text, indoor\n\nDescription automatically generated",
        "Ein Bild, das Text enthält. Automatisch generierte Beschreibung",
        "Diseño sin título (3)",
    ],
    "keywords": [
        "shoes, cheap shoes, buy shoes, shoes online, best shoes",
        "sunset, beach, travel, summer, holiday, sea, wallpaper, 4k",
        "cheap shoes buy shoes online best shoes discount running shoes sale",
        "#love #instagood #photooftheday #fashion",
        "连衣裙 女装 新款 夏季 包邮 特价 韩版 批发",
    ],
}
SOUND = [
    "dog",
    "F-16",
    "Acme logo",
    "RTX4090",
    "WH-1000XM4",
    "iPhone15ProMax",
    "EURO2024",
    "Coca-Cola",
    "covid-19",
    "BMW-Logo",
    "T-shirt",
    "mother-in-law",
    "state-of-the-art",
    "Saint-Rémy-de-Provence",
    "NMD_R1 Shoes",
    "Pixel 8",
    "mobile home",
    "Group of 3",
    "女装_连衣裙",
    "Photo by Jane Doe",
    "Maybe the oldest oak in England",
    "Load image into Gallery viewer, Blue linen shirt",
    "Sunset on 2026-02-21 at 18:39",
    "A new home",
    "<A man rides a horse>",
    "1969-Mustang",
    "Boeing-747-400",
    "一个男人，戴着帽子，穿着红衣，骑着单车，经过公园，面带微笑",
    "A picture of a dog",
    "Boxer, 3 years old, sitting against white background",
    "Germany, Bavaria, young woman feeding sheep, portrait",
    "A bowl with apples, pears, plums, grapes, figs, cherries and a banana on the table",
    "A hand clicks to enlarge a map on a tablet",
    "一只狗在草地上的照片",
    "一只 黑色 的 狗 在 绿色 的 草地 上 奔跑",
    "<b>Red</b> running shoes &amp; socks",
]


@pytest.mark.parametrize(("flag", "text"), [(flag, text) for flag, texts in JUNK.items() for text in texts])
def test_junk_is_flagged_by_kind(flag, text):
    assert junk_flag(text) == flag


@pytest.mark.parametrize("text", SOUND)
def test_text_that_says_something_is_left_alone(text):
    assert junk_flag(text) is None


@given(st.text())
def test_space_around_a_text_changes_nothing(text):
    assert junk_flag(f" {text}\n") == junk_flag(text) in (None, *TextFlag)


@pytest.mark.parametrize(
    ("text", "lang"),
    [
        ('<span class="product-title" style="color:red">一只狗在草地上</span>', "zh"),
        ("".join(f"&#{ord(letter)};" for letter in "Собака бежит по зелёной траве"), "ru"),
        ("A dog\0 runs over the grass \ud83d", "en"),
        ("\u202eكلب يجري على العشب", "ar"),
    ],
)
def test_markup_and_control_characters_hide_neither_text_nor_language(text, lang):
    assert (junk_flag(text), language_of(text)) == (None, lang)


def test_human_captions_are_not_flagged(data):
    for name in ("flickr8k/captions.jsonl", "coco/pairs.jsonl", "news-en/pairs.jsonl", "web-zh/pairs.jsonl"):
        texts = [row["text"] for row in jsonl(data / name)]
        assert sum(junk_flag(text) is not None for text in texts) <= 0.002 * len(texts)
