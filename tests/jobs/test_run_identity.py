import pytest
from pydantic import Field

from pairsift.jobs.run_identity import policy_digest
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.policy.model import Band, ImageRules, LanguageBand, Policy

BARE = 'fingerprint = "f"\ndefault = {low = 0, high = 1}\n'
FULL = f"""{BARE}
model = "m"
unreadable = ["zh", "ar"]
placeholders = ["Click here"]
recaption_below = 0.1
image = {{min_side = 64}}
recaption = {{max_aspect = 2}}
domains.art = {{low = 0.1, high = 0.9}}
languages.de = {{low = 0.2, high = 0.8}}
languages.en = {{low = 0.2, high = 0.8, domains.medical = {{low = 0.3, high = 0.7}}}}
"""
# These digests were computed by the released code, and stand in its run folders.
STORED = {BARE: "98a065d4a633c88d", FULL: "a2a005a79d00f35d"}


class LaterBand(Band):
    on: str = "score"


class LaterLanguageBand(LanguageBand):
    on: str = "score"


class LaterImageRules(ImageRules):
    max_aspect: float = 10


class LaterPolicy(Policy):
    """A policy as a later release might define it, with a new field at each depth."""

    default: LaterBand
    languages: dict[str, LaterLanguageBand] = Field(default_factory=dict)
    image: LaterImageRules = LaterImageRules()
    later_rules: tuple[Band, ...] = ()


def later(toml, **changes):
    return LaterPolicy.model_validate(parse_policy(toml, "p").policy.model_dump(exclude_unset=True) | changes)


@pytest.mark.parametrize("toml", STORED, ids=["bare", "full"])
def test_a_new_field_disowns_no_run_folder(toml):
    assert policy_digest(parse_policy(toml, "p").policy) == policy_digest(later(toml)) == STORED[toml]


@pytest.mark.parametrize(
    "change",
    [
        {"default": {"low": 0, "high": 0.9}},
        {"default": {"low": 0, "high": 1, "on": "margin"}},
        {"image": {"max_aspect": 3}},
        {"later_rules": [{"low": 0, "high": 1}]},
    ],
)
def test_a_field_that_is_used_makes_another_run(change):
    assert policy_digest(later(BARE, **change)) != STORED[BARE]
