"""Draws banners that show nothing of their caption but its words.

The rule `text_only` was tuned on the styles in TUNING, and is reported on those in HELD_OUT. The fonts are in Debian's
packages fonts-liberation, -comic-neue, -lobster, -league-spartan, -dancingscript, -oxygen, -wqy-microhei, -wqy-zenhei,
-arphic-ukai, -arphic-uming and -smiley-sans.
"""

import io
import random
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Styles:
    latin: Sequence[str]
    chinese: Sequence[str]
    backgrounds: Sequence[str]
    effects: Sequence[str]
    sizes: Sequence[tuple[int, int]]


TUNING = Styles(
    ["LiberationSans-Bold.ttf", "LiberationSerif-Regular.ttf", "ComicNeue-Bold.otf", "DancingScript-Bold.otf"],
    ["wqy-microhei.ttc", "uming.ttc"],
    ["flat", "gradient", "photo"],
    ["plain", "outline"],
    [(600, 400), (512, 512), (800, 320)],
)
HELD_OUT = Styles(
    ["LeagueSpartan-Black.otf", "lobster.otf", "OxygenMono-Regular.ttf", "LiberationSansNarrow-Italic.ttf"],
    ["wqy-zenhei.ttc", "ukai.ttc", "SmileySans-Oblique.ttf"],
    ["radial", "stripes", "blurred photo", "tinted photo"],
    ["plain", "shadow", "tilted", "panel"],
    [(1200, 630), (480, 640), (300, 250), (900, 300)],
)


def banner(text: str, styles: Styles, fonts: Path, photo: Path, rng: random.Random) -> tuple[bytes, str]:
    """Returns a JPEG and the kind of its background. `photo` must have nothing to do with the text."""
    text = " ".join(text.split())
    size, kind, effect = rng.choice(styles.sizes), rng.choice(styles.backgrounds), rng.choice(styles.effects)
    dark, light = (0, 110), (170, 255)
    behind, ink = rng.choice([(dark, light), (light, dark)])
    first, second, colour = ((rng.randint(*r), rng.randint(*r), rng.randint(*r)) for r in (behind, behind, ink))
    image = _background(kind, size, first, second, photo)
    is_chinese = any("一" <= character <= "鿿" for character in text)
    path = next(fonts.rglob(rng.choice(styles.chinese if is_chinese else styles.latin)))
    layer = Image.new("RGBA", size)
    draw, share = ImageDraw.Draw(layer), rng.uniform(0.6, 0.9)
    for points in range(min(size) // 4, 7, -2):
        font = ImageFont.truetype(path, points, layout_engine=ImageFont.Layout.BASIC)
        lines = textwrap.fill(text, max(1, int(share * size[0] * len(text) / font.getlength(text))))
        box = draw.textbbox((size[0] / 2, size[1] / 2), lines, font, "mm", align="center")
        if box[3] - box[1] < 0.7 * share * size[1] and box[2] - box[0] < 0.95 * size[0]:
            break
    if effect == "panel":
        draw.rounded_rectangle((box[0] - 12, box[1] - 12, box[2] + 12, box[3] + 12), 12, second)
    outline = max(1, points // 14) * (effect == "outline" or kind == "photo")
    for shift, fill in [(max(2, points // 16), second)] * (effect == "shadow") + [(0, colour)]:
        centre = size[0] / 2 + shift, size[1] / 2 + shift
        draw.text(centre, lines, fill, font, "mm", align="center", stroke_width=outline, stroke_fill=second)
    layer = layer.rotate(rng.uniform(-10, 10) * (effect == "tilted"), Image.Resampling.BICUBIC)
    image.paste(layer, mask=layer)
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue(), kind


def _background(kind: str, size: tuple[int, int], first: Colour, second: Colour, photo: Path) -> Image.Image:
    if kind.endswith("photo"):
        image = ImageOps.fit(Image.open(photo).convert("RGB"), size)
        if kind == "blurred photo":
            image = image.filter(ImageFilter.GaussianBlur(min(size) / 50))
        return image if kind == "photo" else Image.blend(image, Image.new("RGB", size, first), 0.55)
    y, x = np.indices(size[::-1])
    mix = {
        "flat": 0 * x,
        "gradient": x / size[0],
        "radial": np.hypot(x / size[0] - 0.5, y / size[1] - 0.5),
        "stripes": (x + y) // 30 % 2,
    }[kind][..., None]
    return Image.fromarray((mix * second + (1 - mix) * first).astype(np.uint8))
