from benchmarks.cheap import CheapScorer, caption, picture
from pairsift.models.measure import Measurer
from pairsift.schemas.records import Pair
from pairsift.schemas.wire.codec import id_of


class Counting(CheapScorer):
    images = texts = 0

    def embed_images(self, pixels):
        self.images += len(pixels)
        return super().embed_images(pixels)

    def embed_texts(self, texts):
        self.texts += len(texts)
        return super().embed_texts(texts)


def scores(scorer, pairs, remembered):
    return [proposal.measurements.score for proposal in Measurer(scorer, remembered).stream(pairs, 8)]


def test_a_repeated_image_or_text_is_embedded_once_until_it_is_forgotten():
    pairs = [Pair(picture(n % 30), caption(n % 20)) for n in range(90)]
    ample, small = Counting(), Counting()
    assert scores(ample, pairs, 30) == scores(small, pairs, 10)
    assert (ample.images, ample.texts, small.images, small.texts) == (30, 20, 90, 90)


def test_a_bad_image_among_those_that_go_to_a_decoder_together_costs_only_itself():
    pairs = [Pair(picture(n)[: 200 if n % 5 == 0 else None], caption(n)) for n in range(40)]
    together, alone = (list(Measurer(CheapScorer()).stream(pairs, size)) for size in (40, 1))
    assert [n for n, proposal in enumerate(together) if proposal.fault] == list(range(0, 40, 5))
    for one, other in zip(together, alone, strict=True):
        assert (one.id, one.fault) == (other.id, other.fault) == (id_of(one.pair), one.fault)
        assert one.fault or one.measurements.image == other.measurements.image


def test_batches_that_run_side_by_side_as_on_a_gpu_keep_their_order():
    pairs, side_by_side = [Pair(picture(n), caption(n)) for n in range(200)], CheapScorer()
    side_by_side.lanes = 3
    assert scores(side_by_side, pairs, 0) == scores(CheapScorer(), pairs, 0)


def test_decoys_are_pooled_by_subject_and_not_by_host_name():
    def measured(domains):
        pairs = [Pair(picture(n), caption(n), domain=domains[n % 2]) for n in range(100)]
        return [proposal.measurements for proposal in Measurer(CheapScorer()).stream(pairs, 100)]

    plain, hosts, subjects = map(measured, ([None, None], ["a.example.com", "b.example.com"], ["maps", "medical"]))
    assert [m.decoys for m in hosts] == [m.decoys for m in plain] != [m.decoys for m in subjects]
    assert hosts[0].domain == "a.example.com"
