from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairsift.models.clip.presets import PRESETS
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import default_policy, load_policy, parse_policy
from pairsift.schemas.policy.model import ImageRules, RecaptionRules

GOOD = """# A policy
fingerprint = "abc"
unreadable = [
  "zh",
]

[default]
low = 0.1
high = 0.3

[languages.de]
low = 0.15
high = 0.35
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("low = 0.15", "lwo = 0.15", "line 12: languages.de.lwo: unknown key (did you mean low?)"),
        ("low = 0.15", "low = 0.5", "line 12: languages.de: low (0.5) is over high (0.35)"),
        ("high = 0.3\n", "high = 30\n", "line 9: default.high"),
        ("high = 0.3\n", "high = nan\n", "line 9: default.high"),
        ("high = 0.3\n", "high = true\n", "line 9: default.high"),
        ("high = 0.3\n", "", "line 7: default.high: is missing"),
        ("high = 0.3\n", "high = 0,3\n", "line 9"),
        ("[languages.de]", "[langauges.de]", "line 11: langauges: unknown key (did you mean languages?)"),
        ("[languages.de]", "[languages.german]", "line 11: languages.german: 'german' is not a language code"),
        (
            "high = 0.35\n",
            "high = 0.35\nrecaption_below = 0.2\n",
            "line 14: languages.de.recaption_below: does not belong",
        ),
        ("high = 0.35\n", "high = 0.35\n[languages.de-AT]\nlow = 0\nhigh = 1\n", "line 14: languages.de-AT repeats"),
        ("# A policy", '"[key]" = 1', "line 1: [key]: unknown key"),
        ('"zh"', '"Chinese"', "line 3: unreadable"),
    ],
)
def test_a_mistake_names_its_line(old, new, message):
    with pytest.raises(PairsiftError) as caught:
        parse_policy(GOOD.replace(old, new), "p.toml")
    assert message in str(caught.value).splitlines()[0]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("\n" + "a." * 5_000 + "a = 1", "line 2: a key is nested too deeply"),
        ("[" + "'a' . \"b\"." * 2_000 + "a]", "line 1: a key is nested too deeply"),
        ("a = " + "1" * 5_000, "not valid TOML"),
        ("placeholders = [\n" + f'"photo", # {"]" * 500}\n' * 900 + "]\nlwo = 1\n", "p.toml: lwo: unknown key"),
    ],
    ids=["arrays", "key", "table", "number", "no line"],
)
def test_an_outsize_policy_is_refused_with_the_cause(toml, message):
    with pytest.raises(PairsiftError, match=message):
        parse_policy(toml, "p.toml")


KEYS = st.lists(
    st.sampled_from(
        ["default", "Default", "languages", "domains", "de", "low", "unreadable", "image", '""', '"[key]"']
    ),
    min_size=1,
    max_size=4,
).map(".".join)
VALUES = st.sampled_from(
    ["0.2", "nan", "9" * 400, '"de"', '"\\u0000"', "[\n[1],\n]", "{}", "[{low = 1}]", "2026-01-01"]
)
STATEMENTS = st.builds("{} = {}".format, KEYS, VALUES) | KEYS.map("[{}]".format) | KEYS.map("[[{}]]".format) | st.text()


@given(st.lists(st.tuples(st.integers(0, 13), st.integers(0, 3), STATEMENTS), max_size=3))
def test_any_text_is_a_policy_or_a_message(edits):
    lines = GOOD.splitlines()
    for at, removed, statement in edits:
        lines[at : at + removed] = [statement]
    with suppress(PairsiftError):
        parse_policy("\n".join(lines), "p.toml")


def test_a_file_from_windows_in_other_letter_case_is_the_same_policy(tmp_path):
    path = tmp_path / "p.toml"
    path.write_text(GOOD.replace("low", "Low").replace(".de", ".DEU"), encoding="utf-8-sig", newline="\r\n")
    assert load_policy(str(path)).policy == parse_policy(GOOD, "p.toml").policy


@pytest.mark.parametrize("model", PRESETS)
def test_each_model_ships_with_a_policy(model):
    shipped = load_policy(model)
    assert default_policy(shipped.policy.fingerprint, model) == shipped
    assert ({"zh", "ar"} <= shipped.policy.unreadable) == model.startswith("clip")


def test_a_model_without_a_policy_is_told_how_to_get_one():
    with pytest.raises(PairsiftError, match="pairsift calibrate"):
        default_policy("0123", "my-model")


def test_the_policy_in_the_docs_is_valid_and_shows_the_true_defaults():
    page = (Path(__file__).parents[3] / "docs/policies.md").read_text(encoding="utf-8")
    policy = parse_policy(page.split("```toml\n")[1].split("```")[0], "docs").policy
    shipped = load_policy("siglip2-b16").policy
    assert (policy.fingerprint, policy.image, policy.recaption) == (shipped.fingerprint, ImageRules(), RecaptionRules())
