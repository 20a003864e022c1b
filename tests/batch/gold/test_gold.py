import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from pairsift.batch.gold.choose import OUTLIER, choose
from pairsift.batch.gold.features import EMBEDDING, WIDTH, FeatureExtractor, groups_of
from pairsift.batch.gold.frames import Frame, open_frames
from pairsift.batch.gold.labels import read_labelled, read_labels
from pairsift.batch.gold.sample import sample
from pairsift.batch.readers.tables.rows import ReadOptions
from pairsift.schemas.errors import PairsiftError
from tests.support import encoded, jsonl, photo, quiet, write_jsonl

CAST = ("Fred", "Mary", "Mary Jane", "Smith, Jr.")
PHOTOS = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png", "coins.png")


def blobs(sizes, seed=0):
    random = np.random.default_rng(seed)
    kinds = np.repeat(np.arange(len(sizes)), sizes)
    vectors = random.normal(size=(len(sizes), EMBEDDING))[kinds] + 0.3 * random.normal(size=(len(kinds), EMBEDDING))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.pad(vectors, [(0, 0), (0, WIDTH - EMBEDDING)]).astype(np.float32), kinds


def sampled(inputs, out, extractor, size=None):
    summary = sample(open_frames(inputs, ReadOptions()), out, size, 0, extractor, quiet)
    return summary, [(out.parent / row["image"]).resolve() for row in jsonl(out)]


@pytest.mark.slow
def test_every_kind_of_frame_is_chosen_however_rare_and_a_budget_is_met_repeatably():
    looks, kinds = blobs([200, 30, 30, 30, 30])
    free = choose(looks, None, 0)
    assert sorted(free.clusters[free.chosen]) == sorted(set(free.clusters) - {OUTLIER})
    assert set(kinds[free.chosen]) == set(kinds[choose(looks, 12, 0).chosen]) == set(range(5))
    for size in (1, 3, 150, 1000):
        assert len(set(choose(looks, size, 0).chosen)) == min(size, len(looks))
    again, other = choose(looks, None, 0), choose(looks, None, 1)
    assert again.chosen.tolist() == free.chosen.tolist() != other.chosen.tolist()


@pytest.mark.parametrize("count", [1, 2, 5, 60])
def test_identical_embeddings_give_one_frame(count):
    assert len(choose(np.repeat(blobs([1])[0], count, 0), 3, 0).chosen) == 1


def test_five_images_their_copies_and_a_broken_file(tmp_path, extractor):
    (folder := tmp_path / "frames").mkdir()
    for name in PHOTOS:
        photo(name).save(folder / name)
    shutil.copy(folder / "coffee.png", folder / "same.png")
    (folder / "scenes.csv").write_text("start,end\n0,5\n")
    (folder / "broken.jpg").write_text("<html>")
    out = folder / "gold.jsonl"  # Where the next run will come upon it.
    summary, chosen = sampled([folder], out, extractor)
    assert (summary.frames, summary.copies, summary.unreadable) == (5, 1, 1)
    assert sorted(path.name for path in chosen) == sorted(PHOTOS)
    assert summary.map.read_text().count('class="ring"') == 5

    cached = FeatureExtractor(extractor._path.parent)
    assert sampled([folder], out, cached, size=2)[1] == chosen[:2] and "embedder" not in vars(cached)
    assert sampled(sorted(folder.glob("[acr]*"), reverse=True), tmp_path / "files.jsonl", cached)[1] == chosen
    write_jsonl(out, [{"image": "coffee.png", "cluster": 0, "characters": []}])
    with pytest.raises(PairsiftError, match="would be lost"):
        sampled([folder], out, cached)


def test_frames_inside_a_tar_become_files_with_their_own_bytes(tmp_path, data, extractor):
    tars = data / "img2dataset/webdataset-images-only"
    _, chosen = sampled([tars], tmp_path / "gold.jsonl", extractor, size=3)
    stored = b"".join(tar.read_bytes() for tar in tars.glob("*.tar"))
    assert len(chosen) == 3 and all(
        path.parent.name == "gold-images" and path.read_bytes() in stored for path in chosen
    )


def test_a_frame_is_near_its_recompressed_or_darker_self_and_no_other(scooby, extractor):
    images = [Image.open(row["image"]) for row in scooby[1][:3]]
    first = images[0]
    images += [first.resize((240, 180)), ImageEnhance.Brightness(first).enhance(0.8), first.crop((6, 4, 480, 360))]
    _, looks = extractor.of_all([Frame("", encoded(image, "JPEG", quality=60)) for image in images], 6, quiet)
    assert groups_of(looks).tolist() == [0, 1, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"image":"a","characters":["mary jane","Fred"]}\n\n{"image":"b","characters":[]}\n{"image":"c"}'),
        ("a.csv", "image,characters\na,Fred;Mary Jane\nb,nobody\nc,\n"),
        ("a.CSV", '\ufeffMy labels\r\n\r\nImage;Characters\r\na;"FRED, mary  jane"\r\n;\r\nb;None\r\nc\r\n'),
        ("a.csv", "characters,image\n\"['Fred', 'Mary Jane']\",a\n[],b\n ,c\nFred|Mary Jane,./a\n"),
        ("a.tsv", "image\tcharacters\na\t\na\tMary Jane Fred\nb\tNobody\nc\t\n"),
    ],
)
def test_labels_read_the_same_however_they_are_saved_and_unlabelled_is_not_nobody(tmp_path, name, text):
    (path := tmp_path / name).write_text(text, newline="")
    found = {label.image.name: label.characters for label in read_labels(path, CAST)}
    assert found == {"a": ("Fred", "Mary Jane"), "b": (), "c": None}
    assert len(read_labelled(path, CAST)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,characters\na,"Smith, Jr."\nb,Fred;Freddy\n', "line 3: 'freddy' is not in the cast"),
        ("image,characters\na,Fred;nobody\n", "line 2: 'nobody' is not in the cast"),
        ("image,characters\na,Fred,Mary\n", "line 2: more cells"),
        ("image,characters\na,Fred\na,Mary\n", "line 2 and .* line 3 give one image different"),
        ("image,characters,notes\na,Fred,Mary,\n", "line 2: the cell after"),
        ("image,characters\n,Fred\n", "line 2 has no image"),
        ("image,who\na,Fred\n", "No row .* has `characters`"),
    ],
)
def test_a_wrong_label_names_its_row(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(PairsiftError, match=message):
        read_labelled(path, CAST)
