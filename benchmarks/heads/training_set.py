"""The drawn pictures that the heads are trained on, and a cache of any pictures' embeddings."""

import hashlib
import sqlite3

import numpy as np

from benchmarks.heads import material
from benchmarks.heads.draw import Painter
from pairsift.models.image.decode import decode
from pairsift.schemas.chunks import chunked


def pictures(share, rounds):
    """Yields each picture's kind and its file. Each source comes both clean and marked."""
    fonts, photos, things = material.Fonts.under(share), material.photos(share), material.objects(share)
    for n in range(rounds):
        paint, is_product = Painter(fonts, n), n % 3 == 2
        source = n // 3 * 7 % len(things) if is_product else (n - n // 3) * 7 % len(photos)
        clean = paint.product(things[source]) if is_product else paint.crop(photos[source])
        drawn = {"clean": clean, "cornered": paint.cornered(clean)}
        if n % 2:
            drawn["tiled"] = paint.tiled(clean)
        else:
            drawn |= {"placeholder": paint.placeholder(), "lookalike": paint.lookalike(paint.choice(photos))}
        state = paint.getstate()
        for kind, image in drawn.items():
            paint.setstate(state)  # The size and the quality must not tell the kinds apart.
            yield kind, paint.saved(image)


def embed(scorer, files, cache):
    """Returns the embeddings of image files. Those that the file `cache` has are not computed again."""
    with sqlite3.connect(cache, timeout=60) as db:
        db.execute("CREATE TABLE IF NOT EXISTS embeddings (key PRIMARY KEY, vector)")
        keys = [scorer.fingerprint + hashlib.sha256(file).hexdigest() for file in files]
        known = dict(db.execute("SELECT * FROM embeddings"))
        for batch in chunked({k: file for k, file in zip(keys, files, strict=True) if k not in known}.items(), 64):
            vectors = scorer.embed_images([scorer.preprocess(decode(file)[0]) for _, file in batch])
            new = {key: vector.tobytes() for (key, _), vector in zip(batch, vectors, strict=True)}
            db.executemany("REPLACE INTO embeddings VALUES (?, ?)", new.items())
            db.commit()
            known |= new
    return np.array([np.frombuffer(known[key], np.float32) for key in keys])
