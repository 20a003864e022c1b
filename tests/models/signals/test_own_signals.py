"""The example of docs/signals.md, through the API and through an entry point, and signals that go wrong."""

import os
import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from PIL import ImageEnhance

from pairsift import DerivedSignal, MeasuredSignal
from pairsift.models.signals.catalog import Catalog
from pairsift.models.signals.signal_set import SignalSet
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.policy.file import parse_policy
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import PAIR
from pairsift.streams.kafka.cluster import Topic
from pairsift.streams.replay.plan import Case
from pairsift.streams.stages.requested_policy import RequestedPolicy
from pairsift.streams.stages.route import RouteStage
from pairsift.streams.stages.score import ScoreStage
from tests.banks import embedded_feed
from tests.pipelines import replayed
from tests.support import B32, apply, compacted, drain, encoded, on, pairsift, photo, produce

PAGE = (Path(__file__).parents[3] / "docs/signals.md").read_text(encoding="utf-8")
MODULE, SCRIPT = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
FIRST_RULES, RULES, PROJECT = re.findall(r"^```toml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
TEXT = "A close-up of a tabby cat"


def night():
    return encoded(ImageEnhance.Brightness(photo()).enhance(0.15), "JPEG")


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "my_signals.py").write_text(MODULE)
    (tmp_path / "policy.toml").write_text(B32.toml + RULES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("my_signals", None)


def test_the_first_example_is_a_policy():
    assert len(parse_policy(B32.toml + FIRST_RULES, "policy.toml").policy.rules) == 4


@pytest.mark.slow
def test_the_example_runs_through_the_api(project, capsys):
    (project / "night.jpg").write_bytes(night())
    (project / "script.py").write_text(SCRIPT)
    runpy.run_path("script.py")
    assert f"```text\n{capsys.readouterr().out}```" in PAGE


def test_a_replay_gives_stored_pairs_an_installed_signal_and_its_next_version(
    project, topic_set, measurer, monkeypatch
):
    def work():
        drain(topic_set, ScoreStage(topic_set, measurer), RouteStage(topic_set, RequestedPolicy(B32), project))
        return sorted(compacted(topic_set.cluster, Topic.STATE).values(), key=lambda verdict: verdict.key)

    pairs = [Pair(encoded(photo()), TEXT, "day"), Pair(night(), TEXT, "night")]
    produce(topic_set.cluster, Topic.RAW, [(0, None, PAIR.encode(pair)) for pair in pairs])
    work()
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(project), os.environ.get("PYTHONPATH", "")]).rstrip(":")}
    refused = pairsift("policy", "apply", "policy.toml", *on(topic_set.cluster), status=1, env=env)
    assert "not installed here" in refused.stderr

    (installed := project / "my_signals-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: my_signals\nVersion: 1\n")
    ((group, entries),) = tomllib.loads(PROJECT)["project"]["entry-points"].items()
    (installed / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    apply(topic_set, parse_policy(B32.toml + RULES, "policy.toml"))
    assert replayed(topic_set, project).cases[Case.FOR_SIGNALS] == 2
    day, dark = work()
    assert (day.reason, day.revision, day.duplicates, dark.reason) == ("in_band", 1, 0, "too_dark")
    assert not +replayed(topic_set, project).cases

    module = sys.modules["my_signals"]
    monkeypatch.setattr(module.Distance, "version", 2)
    assert +replayed(topic_set, project).cases == {Case.UPDATED: 2}
    monkeypatch.setattr(module.Brightness, "version", 2)
    monkeypatch.setattr(module.Brightness, "measure", lambda _, samples: [1.0] * len(samples))
    assert replayed(topic_set, project).cases[Case.FOR_SIGNALS] == 2
    assert all("too_dark" not in verdict.failed for verdict in work())


@pytest.mark.parametrize(
    ("derive", "message"),
    [(lambda *_: 1 / 0, "mine failed.*ZeroDivision"), (lambda *_: [1], "1 values for 3"), (lambda *_: "abc", "failed")],
)
def test_a_signal_that_goes_wrong_lets_no_pair_past_its_rule(derive, message):
    code = type("Mine", (DerivedSignal,), {"name": "mine", "derive": derive})
    signals = SignalSet(parse_policy(f"{B32.toml}[signals.mine]\n", "policy.toml"), Catalog((code,)))
    with pytest.raises(PairsiftError, match=message):
        list(signals.measure_stream(embedded_feed(3)))


@pytest.mark.parametrize("code", [len, MeasuredSignal, type("Mine", (MeasuredSignal,), {"name": "score"})])
def test_a_class_that_is_no_signal_is_refused(code):
    with pytest.raises(PairsiftError, match="The signal"):
        Catalog((code,))
