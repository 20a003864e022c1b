"""Draws watermarks, placeholders, and pictures with text or icons that are neither."""

import io
import random

from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps

from benchmarks.heads import words

SIDE = 448
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
PICTURE_ICONS = "\uf03e\uf03e\uf03e\uf030\uf030\uf1c5\uf083\uf05e\uf127\uf128\uf071\uf119"  # Font Awesome's.


class Painter(random.Random):
    def __new__(cls, *_):
        return super().__new__(cls)

    def __init__(self, fonts, seed):
        super().__init__(seed)
        self.fonts = fonts

    def colour(self, low=0, high=255):
        return tuple(self.randint(low, high) for _ in range(3))

    def grey(self, low, high):
        return (self.randint(low, high),) * 3

    def text(self, text, colour, font=None, outline=None):
        """Returns the text on a transparent picture that just holds it."""
        script = max(map(ord, text))
        font = font or (
            self.fonts.chinese if script > 0x2E00 or 0x400 <= script < 0x600
            else self.fonts.arabic if 0x600 <= script < 0x700
            else self.choice(self.fonts.latin)
        )  # fmt: skip
        style = {"font": ImageFont.truetype(font, 40), "align": "center", "stroke_width": 1 if outline else 0}
        left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((0, 0), text, **style)
        image = Image.new("RGBA", (int(right - left) + 4, int(bottom - top) + 4), (*colour, 0))
        ImageDraw.Draw(image).text((2 - left, 2 - top), text, colour, stroke_fill=outline, **style)
        return image

    def icon(self, colour, among=None):
        return self.text(self.choice(among) if among else chr(self.randint(0xF0A0, 0xF2A0)), colour, self.fonts.icons)

    def name(self):
        made_up = "".join(self.choice("bcdfgklmnprstvz") + self.choice("aeiou") for _ in range(self.randint(2, 3)))
        return self.choice([made_up, made_up + self.choice(words.ENDINGS), self.choice(words.STARTS) + made_up[:4]])

    def mark_text(self):
        name = self.choice(words.AGENCIES) if self.random() < 0.25 else self.name()
        name = self.choice([str.lower, str.title, str.upper])(name)
        person = f"{self.name().title()} {self.name().title()}"
        return self.choice(words.MARKS).format(name=name, person=person, number=self.randint(10**6, 10**9))

    def logo(self, colour):
        outline = (BLACK if colour == WHITE else WHITE) if self.random() < 0.2 else None
        parts = [self.text(self.mark_text(), colour, outline=outline)]
        if self.random() < 0.25:
            parts.insert(0, self.icon(colour))
        elif self.random() < 0.15:
            parts.append(self.text(self.name()[:5], self.colour()))
        return joined(parts, across=self.random() < 0.75)

    def crop(self, photo):
        width, height = self.choice([(SIDE, 336), (SIDE, 300), (336, SIDE), (SIDE, SIDE), (SIDE, 252)])
        photo = ImageOps.mirror(photo) if self.random() < 0.3 else photo
        photo = ImageOps.grayscale(photo).convert("RGB") if self.random() < 0.05 else photo
        return ImageOps.fit(photo, (width, height), bleed=self.uniform(0, 0.15), centering=(self.random(), 0.5))

    def product(self, thing):
        """Returns a thing as a shop shows it. Some have a brand printed on them, which is no watermark."""
        sheet = Image.new("RGB", (SIDE, SIDE), self.choice([WHITE] * 5 + [self.grey(170, 250), self.colour(120)]))
        thing = fitted(thing, *[SIDE * self.uniform(0.6, 0.95)] * 2)
        if self.random() < 0.3:
            branded = thing.copy()
            brand = self.text(self.name().upper(), self.choice([WHITE, BLACK, self.colour()]))
            place(branded, fitted(brand, thing.width * 0.3, thing.height * 0.15), 0.5, self.uniform(0.4, 0.6))
            branded.putalpha(thing.getchannel("A"))
            thing = branded
        return place(sheet, thing, 0.5, 0.5)

    def tiled(self, image):
        """Covers a copy of the picture with a faint mark, as a stock agency's preview has it."""
        colour = self.choice([WHITE] * 5 + [self.grey(90, 200), BLACK]) if _light(image) < 200 else self.grey(0, 160)
        mark, side = self.logo(colour), int(1.5 * SIDE)
        sheet = Image.new("RGBA", (side, side), (*colour, 0))
        if self.random() < 0.25:
            place(sheet, fitted(mark, image.width * self.uniform(0.4, 0.95), 110), 0.5, self.uniform(0.42, 0.6))
        else:
            mark = fitted(mark, SIDE * self.uniform(0.15, 0.5), SIDE * self.uniform(0.05, 0.13))
            across, down = int(mark.width * self.uniform(1.1, 2.1)), int(mark.height + SIDE * self.uniform(0.05, 0.3))
            shift = self.choice([0, across // 2])
            for row, y in enumerate(range(-self.randrange(down), side, down)):
                for x in range(-shift * (row % 2), side, across):
                    sheet.paste(mark, (x, y))
        if self.random() < 0.2:
            for x in range(-side, side, self.randint(110, 260)):
                ImageDraw.Draw(sheet).line([x, 0, x + side, side], colour)
                ImageDraw.Draw(sheet).line([x + side, 0, x, side], colour)
        sheet = sheet.rotate(
            self.choice([0, 0, self.uniform(15, 45), self.uniform(-45, 45)]), Image.Resampling.BILINEAR
        )
        return place(image.copy(), faded(sheet, self.uniform(0.22, 0.75)), 0.5, 0.5)

    def cornered(self, image):
        """Puts a credit or a logo near an edge of a copy of the picture: bare, in a box or on a bar."""
        x, y = self.choice([0.02, 0.98, 0.98, 0.02, 0.98, 0.5]), self.choice([0.02, 0.98, 0.98, self.uniform(0.7, 1)])
        corner = image.crop((int(x * 0.7 * image.width), int(y * 0.9 * image.height), image.width, image.height))
        is_light = _light(corner.crop((0, 0, int(0.3 * image.width), int(0.1 * image.height)))) > 185
        colour = self.choice([self.grey(0, 140), self.colour(0, 200)] if is_light else [WHITE] * 6 + [self.colour(90)])
        ground = self.choice([BLACK, BLACK, self.grey(60, 130), self.colour(0, 160)]) if self.random() < 0.3 else None
        mark = self.logo(WHITE if ground else colour)
        mark = fitted(mark, image.width * self.uniform(0.17, 0.5), SIDE * self.uniform(0.035, 0.13))
        if ground:
            size = (self.choice([image.width, mark.width + 20, mark.width + 20]), mark.height + 12)
            box = Image.new("RGBA", size, (*ground, self.randint(110, 255)))
            return place(image.copy(), place(box, mark, x, 0.5), round(x), y)
        mark = mark.rotate(90, expand=True) if self.random() < 0.05 else mark
        return place(image.copy(), faded(mark, self.uniform(0.55, 1.2)), x, y)

    def sheet(self, plain):
        size = self.choice([(SIDE, SIDE), (SIDE, 336), (SIDE, 280), (300, SIDE)])
        ground = self.choice([WHITE, self.grey(190, 250), self.grey(190, 250), self.grey(0, 110), self.colour(170)])
        ground = ground if plain or self.random() < 0.5 else self.colour()
        ink = self.choice(
            [self.grey(0, 165), self.grey(90, 165), self.colour(0, 160)] if sum(ground) > 420 else [WHITE]
        )
        sheet = Image.new("RGB", size, ground)
        if self.random() < 0.2:
            ImageDraw.Draw(sheet).rectangle([6, 6, size[0] - 7, size[1] - 7], outline=ink, width=self.randint(1, 5))
        return sheet, ink

    def card(self, text, icons=None):
        """Draws a notice if `icons` are given, and else a banner or a logo in the same manner."""
        sheet, ink = self.sheet(plain=bool(icons) and self.random() < 0.85)
        text = self.choice([str, str, str.upper, str.title])(text)
        lines = text.replace(" ", "\n", 1) if self.random() < 0.5 else text
        parts = [fitted(self.text(lines, ink), 300, 130)] if text else []
        if not text or self.random() < 0.55:
            icon = fitted(self.icon(ink, icons), *[self.randint(70, 190)] * 2)
            if icons and self.random() < 0.25:
                ImageDraw.Draw(icon).line([0, 0, *icon.size], ink, 7)
            parts.insert(0, icon)
        share = self.uniform(0.4, 0.9)
        return place(sheet, fitted(joined(parts, across=False), share * sheet.width, share * sheet.height), 0.5, 0.5)

    def placeholder(self):
        size = f"{self.randint(1, 12) * 100} x {self.randint(1, 12) * 50}"
        text = self.choices([self.choice(words.NOTICES), "", size], [85, 10, 5])[0]
        return self.card(text, PICTURE_ICONS if text else PICTURE_ICONS[:6])

    def lookalike(self, photo):
        """Draws a banner, a logo, an icon, a poster or a page of text."""
        kind, title = self.randrange(7), self.choice(words.TITLES)
        if kind < 4:
            return self.card([title, title, self.name(), ""][kind])
        if kind < 6:
            poster = ImageOps.fit(photo, (300, SIDE))
            heading = self.text(title.upper().replace(" ", "\n", 2), self.choice([WHITE, self.colour()]), None, BLACK)
            place(poster, fitted(heading, 270, 190), 0.5, self.uniform(0.05, 0.5))
            author = self.text(f"{self.name()} {self.name()}".upper(), WHITE)
            return place(poster, fitted(author, 230, 40), 0.5, 0.92)
        page, font = Image.new("RGB", (SIDE, 336), WHITE), self.choice(self.fonts.latin)
        ImageDraw.Draw(page).rectangle([0, 0, SIDE, self.randint(0, 50)], self.colour())
        lines = [" ".join(self.sample(words.TITLES[:30], 3)) for _ in range(self.randint(3, 14))]
        place(page, fitted(self.text("\n".join(lines), self.grey(0, 90), font), 300, 250), 0.1, 0.6)
        return place(page, fitted(photo.convert("RGBA"), 110, 110), 0.97, self.random())

    def saved(self, image):
        """Returns the picture's file, as a site might serve it."""
        file, side = io.BytesIO(), self.choice([SIDE, SIDE, 320, 224])
        ImageOps.contain(image, (side, side)).save(file, "JPEG", quality=self.randint(65, 95))
        return file.getvalue()


def fitted(image, width, height):
    scale = min(width / image.width, height / image.height)
    return image.resize([max(1, round(scale * side)) for side in image.size], Image.Resampling.BICUBIC)


def faded(mark, opacity):
    mark.putalpha(ImageChops.multiply(mark.getchannel("A"), Image.new("L", mark.size, min(int(255 * opacity), 255))))
    return mark


def place(image, mark, x, y):
    """Draws a mark on the image. From 0 to 1, `x` and `y` move it from one edge to the other."""
    corner = (round(x * (image.width - mark.width)), round(y * (image.height - mark.height)))
    image.alpha_composite(mark, corner) if image.mode == "RGBA" and min(corner) >= 0 else image.paste(
        mark, corner, mark
    )
    return image


def joined(parts, across):
    widths, heights = zip(*(part.size for part in parts), strict=True)
    gap = 10 * (len(parts) - 1)
    sheet = Image.new("RGBA", (sum(widths) + gap, max(heights)) if across else (max(widths), sum(heights) + gap))
    for end, part in enumerate(parts):
        place(sheet, part, *((end, 0.5) if across else (0.5, end)))
    return sheet


def _light(image):
    return image.convert("L").resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
