from dataclasses import replace

import pytest

from pairsift import PairsiftError, Policy, Reason, Route, Verdict, decide
from pairsift.schemas.routing.decide import verdict_on
from tests.support import B32, BELOW_BAND, caption, proposal


def test_a_changed_policy_is_saved_and_loaded_whole(tmp_path):
    shipped = Policy.load("clip-b32")
    changed = shipped.with_band(0.1, 0.9, lang="pt-BR").with_band(0)
    changed.save(tmp_path / "p.toml")
    loaded = Policy.load(tmp_path / "p.toml")
    assert loaded == changed != shipped == Policy.from_toml(f"# A comment.\n{shipped.toml}")
    assert [loaded.band_for(lang).low for lang in ("pt", "xx", "en")] == [0.1, 0, shipped.band_for("en").low]
    assert shipped.with_band(shipped.band_for("en").low, lang="en") == shipped
    with pytest.raises(PairsiftError, match=r"low \(0.5\) is over high"):
        shipped.with_band(0.5, 0.4)
    with pytest.raises(PairsiftError, match="No such file"):
        shipped.save(tmp_path / "missing/p.toml")


def test_decide_knows_captions_blocks_and_other_models():
    record = verdict_on(replace(proposal("A cat", BELOW_BAND), caption=caption()), B32.policy, 1)
    verdict, policy = Verdict._of(record), Policy.load("clip-b32")
    assert (verdict.original_text, verdict.score) == ("A cat", caption().measurements.score)
    assert decide(verdict, policy).recaptioned and not decide(verdict, policy.with_band(0, lang="en")).recaptioned
    blocked = Verdict._of(replace(record, route=Route.DROP, reason=Reason.BLOCKED))
    assert decide(blocked, "clip-b32").reason == "blocked"
    with pytest.raises(PairsiftError, match="Scores of different models do not compare"):
        decide(verdict, "classic")
