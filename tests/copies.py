"""Makes copies of a picture, banners that look alike but are no copies, and made-up pairs with copies."""

import hashlib
import io
import random
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pairsift.models.dedup.in_process import mark_copies
from pairsift.models.signals.vectors import pack
from pairsift.schemas.records import Signals
from pairsift.schemas.routing.decide import verdict_on
from tests.support import IN_BAND, PHOTO, policy, proposal

WORDS = ["SUMMER SALE", "WINTER SALE", "SPRING SALE", "20% OFF", "30% OFF", "50% OFF", "Chapter 1", "Chapter 2"]
WORDS += ["Open Monday to Friday", "Open Monday to Sunday"]


def jpeg(image, quality=85):
    out = io.BytesIO()
    image.convert("RGB").save(out, "JPEG", quality=quality)
    return out.getvalue()


def resized(image, rng):
    scale = rng.uniform(0.5, 0.8)
    return jpeg(image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS))


def reencoded(image, rng):
    return jpeg(image, rng.randint(30, 70))


def cropped(image, rng):
    """Takes up to 6% off each side."""
    left, top, right, bottom = (rng.uniform(0, 0.06) * length for length in image.size * 2)
    return jpeg(image.crop((left, top, image.width - right, image.height - bottom)))


def with_logo(image, rng):
    marked, width, height = image.convert("RGB"), image.width * 0.18, image.height * 0.09
    x, y = rng.choice([0.02, 0.8]) * image.width, rng.choice([0.03, 0.88]) * image.height
    draw = ImageDraw.Draw(marked)
    draw.rectangle((x, y, x + width, y + height), rng.choice(["red", "navy", "black"]))
    font = ImageFont.load_default(max(min(height * 0.7, width / 3.2), 1))
    draw.text((x + width / 2, y + height / 2), "NEWS", "white", font, anchor="mm")
    return jpeg(marked)


EDITS = (resized, reencoded, cropped, with_logo)


def banners(seed, background=None):
    """Returns banners of one design, which differ only in their words."""
    rng = random.Random(seed)
    size = rng.choice([(600, 200), (512, 512), (640, 360)])
    colour, ink = rng.choice([("white", "black"), ("navy", "white"), ("gold", "darkred")])
    font, files = ImageFont.load_default(rng.randint(30, 46)), []
    for words in WORDS:
        banner = background.convert("RGB").resize(size) if background else Image.new("RGB", size, colour)
        ImageDraw.Draw(banner).text(
            (size[0] / 2, size[1] / 2), words, ink, font, anchor="mm", stroke_width=2, stroke_fill=colour
        )
        files.append(jpeg(banner))
    return files


def made_up(picture, width, text="a caption", score=IN_BAND, turn=0, **changes):
    """A proposal for a file of this `picture` and `width`, whose embedding is turned by `turn` degrees.

    It has no thumbnail, so two files of one picture are copies if they are turned less than 18 degrees apart.
    """
    axes = np.linalg.qr(np.random.default_rng(picture).normal(size=(256, 2)))[0]
    vector, file = axes @ [np.cos(np.radians(turn)), np.sin(np.radians(turn))], f"{picture} {width} {turn}".encode()
    made = proposal(text, score, image=file, signals=Signals(embedded=True), **changes)
    facts = replace(PHOTO, sha256=hashlib.sha256(file).hexdigest(), width=width)
    vectors = pack(made.measurements.fingerprint, vector, vector)
    return replace(made, measurements=replace(made.measurements, image=facts, vectors=vectors))


def tangle(seed, count=60):
    """Pairs of a few pictures, whose files form chains, with good and bad texts."""
    rng = random.Random(seed)
    pairs = (
        made_up(rng.randrange(3), rng.choice([20, 300, 400]), text, 0.1 + int(text[-1]) / 25, 12 * rng.randrange(5))
        for text in (f"{rng.choice(['text', 'TEXT '])} {rng.randrange(10)}" for _ in range(count))
    )
    return list({pair.id: pair for pair in pairs}.values())


def deduping(low=0.2, more=""):
    return policy(low, more=f"[dedup]\n{more}")


def marked(proposals, file):
    """The verdicts that `pairsift score` gives, by id."""
    verdicts = (verdict_on(made, file.policy, 0) for made in proposals)
    return {verdict.id: verdict for verdict in mark_copies(verdicts, file.policy)}
