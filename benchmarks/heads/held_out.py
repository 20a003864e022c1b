"""Draws watermarks and placeholders for the benchmark, in fonts, words and layouts that no head was trained on."""

import io
import random

from PIL import Image, ImageDraw, ImageFont

from benchmarks.heads.words import listed

AGENCIES = listed("""
    Bigstock|Pond5|VectorMine|StockVault|AGEfoto|picfair|Westend61|Stocksy|CanStockPhoto|PhotoDune
""")
NOTICES = listed("""
    Picture taken down|Oops! We could not load this|Photo pending|This media was withdrawn|Artwork to follow
    No illustration yet|Image blocked|该图片已被移除|图片已过期|Foto folgt in Kürze|Visuel indisponible
    Foto próximamente|File not found|Photograph withheld|No visual for this item|Image temporarily unavailable
""")


def watermarked(photo, style, fonts, seed):
    """Returns the file of a photo with a mark in the style `tiled` or `corner`."""
    chance, (width, height) = random.Random(seed), photo.size
    name, face = chance.choice(AGENCIES), chance.choice(fonts.latin)
    layer = Image.new("RGBA", (2 * width, 2 * height), (255, 255, 255, 0))
    pen = ImageDraw.Draw(layer)
    if style == "tiled":
        font, ink = ImageFont.truetype(face, width / chance.uniform(9, 18)), (255, 255, 255, chance.randint(75, 150))
        for y in range(0, 2 * height, int(font.size * chance.uniform(2.2, 4))):
            pen.text((-chance.randrange(width // 2), y), f"{name}      " * 12, ink, font)
        layer = layer.rotate(chance.choice([0, 30, -30, 45]), Image.Resampling.BICUBIC)
    else:
        font = ImageFont.truetype(face, width / chance.uniform(12, 22))
        text = chance.choice([name, f"© {name}", f"{name.lower()}.com"])
        right, low = chance.random() < 0.7, chance.random() < 0.8
        at = (width * (1.47 if right else 0.53), height * (1.47 if low else 0.53))
        anchor = ("r" if right else "l") + ("d" if low else "a")
        if seed % 3 == 0:
            pen.rounded_rectangle(pen.textbbox(at, text, font, anchor, stroke_width=4), 4, (40, 40, 40, 150))
        elif seed % 3 == 1:
            pen.text((at[0] + 1, at[1] + 1), text, (0, 0, 0, 160), font, anchor)
        pen.text(at, text, (255, 255, 255, chance.randint(160, 255)), font, anchor)
    marked = photo.convert("RGB")
    marked.paste(layer, (-width // 2, -height // 2), layer)
    return _file(marked)


def placeholder(fonts, seed):
    """Returns the file of a notice with a sketch of a landscape, a cross, a frame or nothing."""
    chance, text = random.Random(seed), NOTICES[seed % len(NOTICES)]
    width, height, level = chance.randint(300, 640), chance.randint(260, 480), chance.choice([40, 200, 225, 240, 255])
    image, ink = Image.new("RGB", (width, height), (level,) * 3), (abs(level - chance.randint(110, 200)) + 40,) * 3
    ink = (220,) * 3 if level < 100 else ink
    pen, x, y, r = ImageDraw.Draw(image), width / 2, height * 0.38, height / 5
    if (sketch := chance.randrange(4)) == 0:
        pen.polygon([(x - r, y + r), (x - r / 3, y - r / 4), (x, y + r / 2), (x + r / 2, y), (x + r, y + r)], ink)
        pen.circle((x + r / 2, y - r / 2), r / 5, ink)
    elif sketch == 1:
        pen.line([x - r, y - r, x + r, y + r, x + r, y - r, x - r, y + r], ink, 5)
    if sketch < 3:
        pen.rectangle([x - r, y - r, x + r, y + r], outline=ink, width=5)
    face = fonts.chinese if max(text) > "\u2e00" else chance.choice(fonts.latin)
    size = 20 * chance.uniform(0.55, 0.9) * width / ImageFont.truetype(face, 20).getlength(text)
    pen.text((x, height * (0.75 if sketch < 3 else 0.5)), text, ink, ImageFont.truetype(face, size), "mm")
    return _file(image)


def _file(image):
    image.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()
