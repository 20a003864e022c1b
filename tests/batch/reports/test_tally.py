from dataclasses import replace

from pairsift.batch.reports import tally as tally_module
from pairsift.batch.reports.gallery import Gallery
from pairsift.batch.reports.report import render_report
from pairsift.batch.reports.tally import Tally
from pairsift.schemas.routing.decide import verdict_on
from pairsift.streams.stats.windows import Windows
from tests.support import B32, BELOW_BAND, caption, proposal


def verdict(lang="en", source=None):
    plain = verdict_on(proposal("a dog", 0.3), B32.policy, 1)
    return replace(plain, source=source, measurements=replace(plain.measurements, lang=lang))


def test_a_stored_language_called_all_is_not_the_total():
    tally = Tally(B32.policy)
    for lang in ("all", "en", "en"):
        tally.add(verdict(lang))
    assert [(name, counts.pairs) for name, counts in tally.language_rows()] == [("en", 2), ('"all"', 1), ("all", 3)]
    assert render_report(tally, Gallery(B32.policy), {}, B32.policy).count('dir="auto">all<') == 1
    assert tally.summary()["languages"]["all"]["submitted"] == 1


def test_a_source_called_other_is_not_the_rest(monkeypatch):
    monkeypatch.setattr(tally_module, "MAX_SOURCES", 3)
    tally = Tally(B32.policy)
    for source in ("(other)", '"(other)"', "all", "late", "later"):
        tally.add(verdict(source=source))
    sizes = {name: figures["submitted"] for name, figures in tally.summary()["sources"].items()}
    assert sizes == {"(other)": 2, '"(other)"': 1, '""(other)""': 1, "all": 1}


def test_no_source_takes_the_metrics_own_labels():
    windows = Windows({"5m": 300})
    windows.assign({0: 0}, now=0)
    for offset, source in enumerate(("(other)", "(none)", None)):
        windows.add(0, offset, 0, verdict(source=source), B32.policy)
    sizes = {name: sums.outcomes.total() for name, sums in windows.tables(0)[1]["5m"].items()}
    assert sizes == {"_other_": 1, "_none_": 1, "(none)": 1}


def test_a_recaptioned_pair_is_exported_in_the_language_of_its_new_text():
    tally = Tally(B32.policy)
    rescued = replace(proposal("ein Bild", BELOW_BAND, lang="de"), caption=caption("a cat"))
    for proposed in (rescued, proposal("a dog"), proposal("un chat", BELOW_BAND, lang="fr")):
        tally.add(verdict_on(proposed, B32.policy, 1))
    summary = tally.summary()
    assert (summary["exported_languages"], summary["languages"]["de"]["retention"]) == ({"en": 2}, 1)
    assert "en (2)." in render_report(tally, Gallery(B32.policy), {}, B32.policy)
