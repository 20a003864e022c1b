import pytest

from pairsift.jobs.policy import open_policy_change, read_policies
from pairsift.schemas.errors import PairsiftError
from pairsift.settings import TopicSettings
from tests.banks import bank_of, banked, embedded_feed
from tests.support import B32, apply, on, pairsift


def test_a_change_of_model_is_refused_unless_the_caller_allows_it(topic_set):
    cluster = topic_set.cluster
    kafka = TopicSettings(bootstrap_servers=cluster.bootstrap_servers, topic_prefix=cluster.prefix)
    apply(topic_set, B32)
    with open_policy_change("clip-l14", None, kafka) as change:
        with pytest.raises(PairsiftError, match="another model"):
            change.apply()
        assert read_policies(None, kafka).version == 1
        assert change.apply(change_model=True) == 2
    assert [version.file.policy.model for version in read_policies(None, kafka).versions] == ["clip-b32", "clip-l14"]


def test_a_bank_cannot_be_carried_over_to_another_model(topic_set, tmp_path):
    cluster = topic_set.cluster
    kafka = TopicSettings(bootstrap_servers=cluster.bootstrap_servers, topic_prefix=cluster.prefix)
    apply(topic_set, file := banked(0.05, default=bank_of(embedded_feed(20))))
    (path := tmp_path / "policy.toml").write_text(file.text.replace(file.policy.fingerprint, "0" * 16))
    with pytest.raises(PairsiftError, match="has a bank of version 1"), open_policy_change(str(path), None, kafka):
        pass


def test_applying_the_live_policy_ends_automatic_calibration_and_a_flag_brings_it_back(topic_set):
    def say(*arguments):
        return pairsift("policy", *arguments, *on(topic_set.cluster)).stdout

    pairsift("init", "--model", "clip-b32", *on(topic_set.cluster))
    assert "This ends automatic calibration" in say("apply", "clip-b32")
    assert "Version 3 is live" in say("apply", "--automatic", "--version", 1)
    assert [", automatic" in line for line in say("list").splitlines()] == [True, False, True]
