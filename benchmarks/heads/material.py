"""The free pictures and fonts that the heads are trained on, all from Debian's packages."""

import io
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from benchmarks.heads.words import listed

PACKAGES = listed("""
    gcompris-qt-data|lomiri-wallpapers-16.04|lomiri-wallpapers-20.04|mate-backgrounds|palapeli-data|tuxpaint-data
    tuxpaint-stamps-default|fonts-cabin|fonts-comfortaa|fonts-dancingscript|fonts-dejavu-core|fonts-font-awesome
    fonts-kacst-one|fonts-kaushanscript|fonts-league-spartan|fonts-liberation|fonts-lobster|fonts-open-sans
    fonts-urw-base35|fonts-vollkorn|fonts-wqy-microhei
""")
HELD_OUT_FONTS = ("dejavu", "cabin", "kaushanscript")  # Only the benchmark draws with these.
SIDE = 448


def unpack(folder):
    """Downloads the packages into a folder, once. Nothing is installed."""
    if not (folder / "usr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", *PACKAGES], cwd=folder, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, folder], check=True)
    return folder / "usr/share"


@dataclass(frozen=True)
class Fonts:
    latin: list[Path]
    chinese: Path
    arabic: Path
    icons: Path

    @classmethod
    def under(cls, share, held_out=False):
        files = sorted((share / "fonts").glob("*type/*/*.[ot]t[fc]"))
        special = [next(f for f in files if name in f.name) for name in ("wqy-microhei", "KacstOne", "FontAwesome")]
        latin = [f for f in files if not re.search("wqy|kacst|awesome|D050000L|Symbols|Math", str(f), re.IGNORECASE)]
        return cls([f for f in latin if (f.parent.name in HELD_OUT_FONTS) == held_out], *special)


def photos(share):
    """Returns photos of animals, places, people and things, and some paintings."""
    found = []
    for pattern in ("backgrounds/*_by_*", "backgrounds/mate/nature/*", "palapeli/collection/*", "tuxpaint/templates/*"):
        found += [Image.open(path) for path in sorted(share.glob(f"{pattern}.jpg"))]
    for archive in sorted(share.glob("gcompris-qt/rcc/*.rcc")):  # Qt's archives hold their WebP files unchanged.
        if re.match("categorization|erase|explore", archive.name):
            data = archive.read_bytes()
            for header in re.finditer(rb"RIFF(....)WEBP", data, re.DOTALL):
                found.append(Image.open(io.BytesIO(data[header.start() :][: 8 + int.from_bytes(header[1], "little")])))
    return _small(image for image in found if image.mode == "RGB" and min(image.size) >= 180)


def objects(share):
    """Returns photos of single things, cut out."""
    stamps = (path for path in sorted(share.glob("tuxpaint/stamps/**/*.png")) if path.stat().st_size > 20_000)
    return _small(Image.open(path).convert("RGBA") for path in stamps)


def _small(images):
    images = list(images)
    for image in images:
        image.thumbnail((SIDE, SIDE))
    return images
