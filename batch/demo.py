"""A small noisy crawl, made from the photos that scikit-image ships."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageFilter

# A model wrote these. True captions come first, then other photos' captions, then what crawlers find in alt text.
# Only a picture with no true caption is re-captioned.
CAPTIONS = {
    "astronaut.png": [
        "An astronaut in an orange suit smiles in front of the American flag",
        "Une astronaute en combinaison orange pose devant un drapeau américain",
        "Two horses graze in a snowy field",
        "IMG_20260915_1422.JPG",
    ],
    "chelsea.png": [
        "A close-up of a tabby cat with green eyes",
        "Eine getigerte Katze mit grünen Augen schaut in die Kamera",
        "一只绿眼睛的虎斑猫的特写",
        "Ein roter Sportwagen fährt durch die Stadt",
        "Click to enlarge",
    ],
    "coffee.png": [
        "A cup of espresso on a red saucer with a spoon, on a wooden table",
        "Una taza de café sobre un plato rojo en una mesa de madera",
        "木桌上的一杯浓缩咖啡，配红色碟子和勺子",
        "孩子们在海滩上踢足球",
        "coffee, best coffee, cheap coffee, buy coffee, coffee shop, coffee online, coffee sale",
    ],
    "rocket.jpg": [
        "A rocket stands on its launch pad at dusk, between lightning towers",
        "صاروخ على منصة الإطلاق عند الغروب",
        "Ten easy pasta recipes for busy weeknights",
        "点击放大图片",
    ],
    "motorcycle_left.png": ["A bride and groom cut their wedding cake", ""],
    "camera.png": ["https://example.com/gallery/17"],
    "coins.png": ["A surfer rides a big wave"],
    "hubble_deep_field.jpg": ["Thousands of distant galaxies seen by the Hubble telescope"],
    "small_astronaut.jpg": ["An astronaut in an orange suit, with a flag and a model of a space shuttle"],
    "small_chelsea.jpg": ["A tabby cat looks into the camera"],
    "small_coffee.jpg": ["A cup of espresso on a red saucer"],
    "blurred.jpg": ["Our team at the annual conference"],
    "pixel.gif": ["A visitor counter"],
    "error_page.jpg": ["A lighthouse on a cliff"],
    "never_downloaded.jpg": ["A bowl of ripe cherries"],
}


def build_demo(folder: Path) -> Path:
    photos = files("skimage") / "data"
    for name in CAPTIONS:
        if (photos / name).is_file():
            shutil.copy(str(photos / name), folder / name)
    with Image.open(folder / "coffee.png") as coffee:
        coffee.filter(ImageFilter.GaussianBlur(14)).save(folder / "blurred.jpg")
    for name in ("astronaut", "chelsea", "coffee"):
        with Image.open(folder / f"{name}.png") as photo:
            photo.resize((photo.width * 2 // 3, photo.height * 2 // 3)).save(folder / f"small_{name}.jpg", quality=90)
    Image.new("RGB", (1, 1), "white").save(folder / "pixel.gif")
    (folder / "error_page.jpg").write_text("<!doctype html><html><h1>404 Not Found</h1></html>")

    rows = [{"image": name, "text": text} for name, texts in CAPTIONS.items() for text in texts]
    rows.append(rows[0])  # Crawlers fetch some pages twice.
    path = folder / "pairs.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path
