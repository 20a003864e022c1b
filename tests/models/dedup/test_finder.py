import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from pairsift.models.dedup.embedded import EmbeddedDatabase
from pairsift.models.dedup.finder import CopyFinder
from pairsift.models.dedup.in_process import mark_copies
from pairsift.models.dedup.match import is_same_picture
from pairsift.models.dedup.postgres import PostgresDatabase
from pairsift.models.noise.counts import crawled_route
from pairsift.schemas.errors import PairsiftError
from pairsift.schemas.records import Proposal, Reason, Route, SignalUpdate
from pairsift.schemas.routing.decide import verdict_on
from pairsift.schemas.routing.transitions import Rules
from tests.copies import deduping, made_up, marked, tangle
from tests.support import BELOW_BAND, caption, policy


class Pipeline:
    """A router's pure transitions and a finder, which takes each verdict as it comes."""

    def __init__(self, db, file):
        self.db, self.finder, self.rules, self.state = db, CopyFinder(db, file.policy), Rules(file.policy, 1), {}
        self.pairs = {}

    def route(self, proposal):
        self.pairs[proposal.id] = proposal.pair
        self._store(self.rules.respond(proposal, self.state.get(proposal.id)))

    def replay(self, id_):
        known = self.state[id_]
        self._store(self.rules.update(SignalUpdate(id_, known.revision, known.signals), known))
        self.again(id_)

    def _store(self, verdict):
        if verdict:
            self.state[verdict.id] = verdict
            with self.db.transaction():
                self.finder.see_verdicts([(verdict, 0)])
                self.finder.see_vectors([(verdict.id, verdict.vectors)])

    def again(self, id_, **more):
        self.route(Proposal(id_, self.pairs[id_], revision=self.state[id_].revision, **more))

    def settle(self, *proposals):
        for proposal in proposals:
            self.route(proposal)
        while True:
            with self.db.transaction():
                moves = [] if self.finder.regroup() else self.finder.moves()
            if moves is None:
                return self.state
            for move in moves:
                self.route(Proposal(move.id, self.pairs[move.id], revision=move.revision, mark=move.mark))


def routes(verdicts):
    return {id_: (verdict.route, verdict.reason, verdict.failed) for id_, verdict in verdicts.items()}


def accepted(verdicts):
    return {id_ for id_, verdict in verdicts.items() if verdict.route is Route.ACCEPT}


def test_the_largest_good_copy_stays_and_the_others_name_it():
    small, large, mismatched = made_up(1, 300), made_up(1, 600, "other words"), made_up(1, 900, score=BELOW_BAND)
    verdicts = marked([small, mismatched, large, other := made_up(2, 300)], deduping())
    assert accepted(verdicts) == {large.id, other.id}
    assert [verdicts[one.id].duplicate_of for one in (small, mismatched)] == [large.id] * 2
    assert verdicts[mismatched.id].failed == (Reason.NEAR_DUPLICATE, Reason.BELOW_BAND)
    assert [crawled_route(verdicts[one.id]) for one in (small, mismatched)] == [Route.ACCEPT, Route.RECAPTION]
    assert len(accepted(marked([small, large], policy(0.2)))) == 2


def test_the_end_of_a_chain_stays_if_it_is_no_copy_of_the_start():
    a, b, c = (made_up(1, width, turn=turn) for width, turn in ((600, 0), (500, 12), (400, 24)))
    assert accepted(marked([a, b, c], deduping())) == {a.id, c.id}


def test_a_file_keeps_its_best_different_captions():
    pairs = [made_up(1, 300, f"caption {n}", 0.3 + n / 100) for n in range(7)]
    verdicts = marked([*pairs, made_up(1, 300, " Caption  6", 0.36)], deduping())
    kept = sorted(verdicts[id_].text.lower().split()[1] for id_ in accepted(verdicts))
    assert kept == ["2", "3", "4", "5", "6"]
    assert accepted(marked(pairs, deduping(more="max_captions = 1"))) == {pairs[6].id}


def test_a_picture_with_many_texts_is_repeated_only_if_few_of_them_fit():
    def feed(picture, fitting):
        return [made_up(picture, 300 + n % 3, f"text {n}", 0.4 if n < fitting else 0.1) for n in range(60)]

    verdicts = marked([*feed(1, fitting=5), *(captioned := feed(2, fitting=50))], deduping())
    assert sum(verdict.reason == "repeated_image" for verdict in verdicts.values()) == 60
    assert len(accepted(verdicts) & {pair.id for pair in captioned}) == 5


@pytest.mark.parametrize("verdict_on_caption", [Reason.IN_BAND, Reason.CAPTION_REJECTED])
def test_one_copy_is_recaptioned_and_it_gives_way_to_a_good_crawled_text(verdict_on_caption):
    pipeline = Pipeline(EmbeddedDatabase(), deduping())
    small, large = (made_up(1, width, score=BELOW_BAND) for width in (300, 600))
    assert [verdict.route for verdict in pipeline.settle(small, large).values()] == [Route.DROP, Route.RECAPTION]
    pipeline.again(large.id, caption=caption(score=0.3 if verdict_on_caption is Reason.IN_BAND else 0.1))
    state = pipeline.settle(made_up(1, 900, score=BELOW_BAND))
    assert state[large.id].reason is verdict_on_caption
    assert not any(verdict.route is Route.RECAPTION for verdict in state.values())
    assert accepted(pipeline.settle(good := made_up(1, 200))) == {good.id}


@pytest.mark.parametrize("seed", range(5))
def test_the_result_depends_on_the_set_alone(seed):
    pairs, file = tangle(seed), deduping(more="max_captions = 2")
    verdicts, by_id = marked(pairs, file), {pair.id: pair for pair in pairs}
    assert marked(random.Random(seed).sample(pairs, len(pairs)), file) == verdicts
    copies = [verdict for verdict in verdicts.values() if verdict.duplicate_of]
    assert copies
    for copy in copies:
        kept = verdicts[copy.duplicate_of]
        assert kept.route is Route.ACCEPT or kept.route is copy.own_route is Route.RECAPTION
        assert is_same_picture(by_id[copy.id].vectors, by_id[kept.id].vectors)


def check_any_history_ends_as_a_fresh_run(db, seed):
    rng, pairs = random.Random(seed), tangle(seed)
    pipeline = Pipeline(db, deduping(0.3))
    for pair in pairs:
        pipeline.settle(pair) if rng.random() < 0.7 else pipeline.route(pair)
    assert routes(pipeline.settle()) == routes(marked(pairs, deduping(0.3)))

    blocked = set(rng.sample(sorted(accepted(pipeline.state)), 3))
    pipeline.rules = Rules(deduping(0.2).policy, 2, blocked)
    for pair in rng.sample(pairs, len(pairs)):
        pipeline.replay(pair.id)
        pipeline.settle()
    assert all(pipeline.state[id_].is_blocked for id_ in blocked)
    left = {id_: verdict for id_, verdict in pipeline.state.items() if id_ not in blocked}
    assert routes(left) == routes(marked([pair for pair in pairs if pair.id in left], deduping(0.2)))

    pipeline.rules = replace(pipeline.rules, policy=policy(0.2).policy)
    reviewed = {id_: pipeline.rules.review(verdict).route for id_, verdict in left.items()}
    assert reviewed.items() <= {(id_, verdict.route) for id_, verdict in marked(pairs, policy(0.2)).items()}


@pytest.mark.parametrize("seed", range(10))
def test_any_history_ends_as_a_fresh_run(seed):
    check_any_history_ends_as_a_fresh_run(EmbeddedDatabase(), seed)


def test_any_history_ends_as_a_fresh_run_on_pgvector(postgres):
    with closing(PostgresDatabase(postgres, "a pipeline", "a setup")) as db:
        check_any_history_ends_as_a_fresh_run(db, 0)
    for pipeline, setup, is_kept in [("another", "a setup", 0), ("a pipeline", "a setup", 1), ("a pipeline", "new", 0)]:
        with closing(PostgresDatabase(postgres, pipeline, setup)) as db:
            assert bool(db.run("SELECT sha FROM codes")) == is_kept


def test_a_wrong_database_url_is_explained_without_its_password(postgres):
    for url in ("mysql://user:hunter2@127.0.0.1/db", postgres.replace("pairsift@", "stranger:hunter2@")):
        with pytest.raises(PairsiftError, match=r"dedup.database") as error:
            PostgresDatabase(url, "a pipeline", "a setup")
        assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("harm", ["none", "deleted", "cut", "older"])
def test_the_index_comes_back_whatever_became_of_its_saved_graph(tmp_path, harm):
    pairs, saved = [made_up(picture, 600) for picture in range(4)], []
    for half in (pairs[:2], pairs[2:]):
        with closing(EmbeddedDatabase(tmp_path)) as db:
            Pipeline(db, deduping()).settle(*half)
        [graph] = tmp_path.glob("*.graph")
        saved.append(graph.read_bytes())
    graph.unlink()
    if harm != "deleted":
        graph.write_bytes({"none": saved[1], "cut": saved[1][:300], "older": saved[0]}[harm])
    with closing(EmbeddedDatabase(tmp_path)) as db:
        state = Pipeline(db, deduping()).settle(*(made_up(picture, 300) for picture in range(4)))
    assert [verdict.duplicate_of for verdict in state.values()] == [pair.id for pair in pairs]


def test_captions_that_the_model_cannot_read_do_not_make_their_picture_a_repeated_one():
    unread = [made_up(1, 300, f"text {n}", 0.1, lang="zh") for n in range(60)]
    verdicts = marked([*unread, good := made_up(1, 300)], policy(0.2, more='unreadable = ["zh"]\n[dedup]'))
    assert accepted(verdicts) == {good.id}


def test_texts_that_are_the_same_after_cleaning_are_one_caption():
    pairs = [made_up(1, 300, f"A dog http://example.com/{n}", cleaned_text="A dog") for n in range(3)]
    assert len(accepted(marked(pairs, deduping()))) == 1


def test_another_thread_may_read_the_rest_of_the_marked_verdicts():
    file = deduping().policy
    verdicts = mark_copies((verdict_on(made_up(n, 300), file, 0) for n in range(3)), file)
    next(verdicts)
    with ThreadPoolExecutor() as pool:
        assert len(pool.submit(list, verdicts).result()) == 2
