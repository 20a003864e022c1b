import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairsift.models.text.cleaning import clean_text
from pairsift.models.text.junk import junk_flag
from pairsift.schemas.limits import TEXT_CHARS

DIRTY = {
    "<b>Fish</b> &amp; chips<br/>on a plate": "Fish & chips on a plate",
    "&lt;i&gt;Jaws&lt;/i&gt; poster, Tom&amp;amp;#39;s copy": "Jaws poster, Tom's copy",
    'A barn<script>alert(1)</script><!-- x --> at dusk <a href="http://exa': "A barn at dusk",
    "CafÃ© in TÃƒÂ¼rkiye": "Café in Türkiye",
    "Old%20town%2C%20Krak%C3%B3w": "Old town, Kraków",
    quote("一只猫在沙发上"): "一只猫在沙发上",
    "\ufeffA tabby\0 cat\x1b[31m asleep\x7f": "A tabby cat asleep",
    "A red sofa (jo.b+ads@mail.example.co.uk)": "A red sofa",
    "A red sofa, call us at 555 0142 331": "A red sofa",
    "A red sofa +44 20 7946 0958 in a loft": "A red sofa in a loft",
    "A red sofa - (212) 555-0142": "A red sofa",
    "A red sofa | 1-800-555-0142": "A red sofa",
    "红色沙发，电话：13800138000": "红色沙发",
    "A red sofa https://example.com/a%20b_(c)?d=1&copy=2, seen from above": "A red sofa, seen from above",
    "详见www.example.com/a红色沙发": "详见 红色沙发",
    "Sunset over the bay pic.twitter.com/Ab12": "Sunset over the bay",
    "Two boys playing chess — Stock Photo #13233201": "Two boys playing chess",
    "Arrow on target Royalty Free Stock Photos": "Arrow on target",
    "Royalty-Free Stock Photo: Banquet hall": "Banquet hall",
    "A goal in Sydney. (Photo by M. K./Getty Images)": "A goal in Sydney.",
    "Misty forest Stock Photo - Alamy": "Misty forest",
    "Misty forest | Shutterstock": "Misty forest",
}
GOOD = [
    "A 100% cotton shirt for $1,299.00, or 1 299,00 € ",
    "100%acrylic  yarn, 10%20%30% off, %20 indirim",
    "Taken on 2019-03-14 12:30:45, 14.03.2019 or 03/14/2019",
    "The Last Three Years, 1940-1943 1950-1953",
    "Roll call 2019-03-14 in Tel Aviv 1948-1967",
    "Lakers win 102-98, after sets of 6-4 3-6 7-6",
    "ISBN 978-0-306-40615-7, ISBN 0-306-40615-2, ISBN 9780306406157",
    "Boeing 777-200ER, part 0 280 158 117, photo 140829-A-DS387-236",
    "A peak at +40.712776 -74.005974 with +1 000 000 000 views",
    "A plot where a < b and b > c, or a<b and c>d",
    "List<String> in <Spirited Away> <3",
    "R&D at AT&T; Q&notes; B&B",
    "Amazon.com's founder @jeff, Live@Wembley.The show, ASP.NET/C#",
    "A family 👨\u200d👩\u200d👧 with ❤️ and 🏴\U000e0067\U000e0062\U000e007f",
    "\u200fقطة بعيون خضراء\u200f می\u200cخواهم क्\u200dष",
    "“Curly” ﬁne ＷＩＤＥ，text\non two lines, IRMÃ e MAÇÃ",
    "A man who poses for a stock photo",
    "The offices of Getty Images",
    "Chicken stock in a pot, from Stockholm",
]
JUNK = ["https://example.com/a%20b", "www.example.com", "my%20cat.jpg", "Doors &amp; more.png", "logo@2x.png"]
JUNK += ["<a href='x'>https://example.com/cat</a>", "jo@example.com", "<br>", "+44 20 7946 0958"]
PIECES = st.sampled_from([*"<>&%;@/.-+( ", "amp;", "lt;", "<b>", "%25", "20", "Ã", "©", "www.", "a", *DIRTY, *JUNK])


@pytest.mark.parametrize("text", DIRTY)
def test_dirt_is_removed(text):
    assert clean_text(text) == DIRTY[text]


@pytest.mark.parametrize("text", GOOD)
def test_good_text_is_untouched(text):
    assert clean_text(text) == text


@pytest.mark.parametrize("text", JUNK)
def test_junk_stays_the_same_kind_of_junk(text):
    assert junk_flag(clean_text(text)) in ({junk_flag(text), "empty"} - {None})


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(PIECES | st.text(max_size=4), max_size=8).map("".join))
def test_cleaning_twice_is_cleaning_once_and_gives_text_that_can_be_stored(text):
    cleaned = clean_text(text)
    assert clean_text(cleaned) == cleaned and cleaned.encode().decode() == cleaned and "\0" not in cleaned


@pytest.mark.parametrize(
    "unit", ["<", "<a ", "<a b=", "<style>", "<!--", "&amp;", "%25", "a.", "a@", "1-", "+1 ", "www.", "(", "Ã", "Ã© é"]
)
def test_the_longest_hostile_text_settles(unit):
    cleaned = clean_text((unit * TEXT_CHARS)[:TEXT_CHARS])
    assert len(cleaned) <= TEXT_CHARS and clean_text(cleaned) == cleaned


def test_a_text_that_is_encoded_without_end_is_emptied():
    assert clean_text("A red sofa on a rug, sold by jo%" + "25" * 5000 + "40example.com in a loft") == ""


def test_peoples_captions_are_untouched(data):
    files = [data / "flickr8k/captions.jsonl", data / "coco/pairs.jsonl", data / "wiki-en/pairs.jsonl"]
    texts = [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]
    assert [text for text in texts if clean_text(text) != text] == []
