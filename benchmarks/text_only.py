"""How many banners the rule `text_only` catches, how many other pairs it flags, and what it costs.

    python -m benchmarks.text_only --fonts /usr/share/fonts [--flagged FOLDER]

The rule was tuned on the banners' TUNING styles, flickr8k's val split and every other picture of the other sets, from
the first on. This counts the HELD_OUT styles, the test split and the other half. The cost is in CPU time.
"""

import argparse
import random
import time
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.banners import HELD_OUT, banner
from benchmarks.embeddings import print_table
from benchmarks.flickr import DATA, flickr_rows, read_rows
from pairsift.models.clip.scorer import Scorer
from pairsift.models.measure import Measurer
from pairsift.models.signals.base import Sample
from pairsift.models.signals.signal_set import SAMPLES_AT_ONCE
from pairsift.models.signals.text_only import TextOnly
from pairsift.schemas.chunks import chunked
from pairsift.schemas.policy.file import load_policy
from pairsift.schemas.policy.rule_sets import RuleSet, with_rules
from pairsift.schemas.records import Pair


def held_out(data: Path, name: str) -> list[dict[str, str]]:
    """Returns the first pair of every other picture, from the second on."""
    first = {}
    for row in read_rows(data / name / "pairs.jsonl"):
        first.setdefault(row["image"], row)
    return list(first.values())[1::2]


def pair_sets(data: Path, fonts: Path, count: int) -> dict[str, list[Pair]]:
    rng, flickr = random.Random(1), flickr_rows(data, "test", captions=1)
    english, chinese = ([row for row in flickr if row["lang"] == lang] for lang in ("en", "zh"))
    real = {"flickr8k": english} | {n: held_out(data, n) for n in ("coco", "news-en", "wiki-en", "blog-en", "web-zh")}
    sets = {}
    for script, kinds in {"Latin": (english, real["news-en"]), "Chinese": (chinese, real["web-zh"])}.items():
        texts = [row["text"] for rows in kinds for row in rng.sample(rows, count // 2)]
        drawn = [banner(text, HELD_OUT, fonts, Path(rng.choice(english)["image"]), rng) for text in texts]
        sets[f"banners, {script}"] = [Pair(image, text, kind) for (image, kind), text in zip(drawn, texts, strict=True)]
    for name, rows in real.items():
        chosen = rows[: count * (3 if name == "flickr8k" else 1)]
        sets[name] = [Pair(Path(row["image"]).read_bytes(), row["text"]) for row in chosen]
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--fonts", type=Path, required=True, help="a folder with the fonts that banners.py names")
    parser.add_argument("--model", default="siglip2-b16")
    parser.add_argument("--pairs", type=int, default=100, help="of each set, and three times as many of flickr8k")
    parser.add_argument("--flagged", type=Path, help="a folder for the missed banners and the other flagged pairs")
    arguments = parser.parse_args()
    bound = with_rules(load_policy(arguments.model), RuleSet.STANDARD).policy.rules["text_only"].max
    torch.set_num_threads(1)  # Threads that wait for each other on a busy machine would count as CPU time.
    scorer, table = Scorer(arguments.model), []
    signal = TextOnly(lambda: scorer)
    with Measurer(scorer) as measurer:
        for name, pairs in pair_sets(arguments.data, arguments.fonts, arguments.pairs).items():
            started = time.process_time()
            proposals = list(measurer.stream(pairs, clean=True))
            scored = time.process_time()
            samples = [Sample(p.pair.image, p.pair.text, "und", p.measurements) for p in proposals]
            values = [value for chunk in chunked(samples, SAMPLES_AT_ONCE) for value in signal.measure(chunk)]
            cost, flagged = (time.process_time() - scored) / (scored - started), defaultdict(list)
            for number, (pair, value) in enumerate(zip(pairs, values, strict=True)):
                flagged[pair.key].append(value > bound)
                if arguments.flagged and (value > bound) != name.startswith("banners"):
                    (arguments.flagged / f"{name} {number} {value}.jpg").write_bytes(pair.image)
                    (arguments.flagged / f"{name} {number} {value}.txt").write_text(pair.text)
            kinds = ", ".join(f"{kind} {sum(found)}/{len(found)}" for kind, found in flagged.items() if kind)
            table.append([name, str(len(pairs)), str(sum(map(sum, flagged.values()))), f"{cost:.0%}", kinds])
    print_table(arguments.model, ["set", "pairs", "flagged", "added CPU time", "by background"], table)


if __name__ == "__main__":
    main()
