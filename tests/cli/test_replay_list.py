import json

from tests.pipelines import sifted
from tests.support import on, pairsift, policy, proposal


def test_a_dry_run_lists_the_pairs_that_would_move(broker, tmp_path):
    topic_set = sifted(broker, policy(0.2), [weak := proposal("weak\x1b", 0.25), proposal("strong", 0.35)], tmp_path)
    (stricter := tmp_path / "stricter.toml").write_text(policy(0.3).toml)
    listed = pairsift("replay", "--dry-run", "--list", "--policy", stricter, *on(topic_set.cluster)).stdout
    before = {"id": weak.id, "key": None, "text": "weak\x1b", "route": "accept", "reason": "in_band"}
    assert list(map(json.loads, listed.splitlines())) == [
        before | {"new_route": "recaption", "new_reason": "below_band"}
    ]
