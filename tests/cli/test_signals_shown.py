import json

from pairsift.jobs.export import export_to
from pairsift.jobs.pipeline import Pipeline
from tests.banks import bank_of, banked, embedded_feed
from tests.pipelines import replayed, sifted
from tests.support import apply, on, pairsift, policy

FEED = embedded_feed(30)
RULES = """
[rules.risky]
field = "punsafe"
max = 0.75
[rules.site]
field = "source"
none_of = ["site2", "\\u001b[2J"]
"""


def test_explain_and_sweep_show_the_margin_and_every_rule(broker, tmp_path):
    topic_set = sifted(broker, policy(-1.0), FEED, tmp_path)
    apply(topic_set, banked(0.9, RULES, default=bank_of(FEED)))
    story = pairsift("explain", "key8", *on(topic_set.cluster)).stdout
    assert "-1 to 1 on the score; 0.9 to 1 on the margin in the live policy" in story and "It lacks signals" in story

    replayed(topic_set, tmp_path)
    story = pairsift("explain", "key8", *on(topic_set.cluster)).stdout
    assert "Score:" in story and "Margin:" in story and "risky, site, below_band" in story and "\x1b" not in story
    assert "drop (risky) under policy version 2: field.punsafe is 0.8, and must be at most 0.75" in story
    assert "site fails: field.source is 'site2', and must be none of" in story and "replay" not in story

    flags = ["--signal", "punsafe", "--thresholds", "0.5,2", "--format", "json"]
    export_to(Pipeline(topic_set), tmp_path / "out", None)
    for source in (on(topic_set.cluster), [tmp_path / "out"]):
        rows = json.loads(pairsift("sweep", *flags, *source).stdout)
        assert [(row["under"], row["over"]) for row in rows] == [(0.5, 0.4), (1, 0)]
