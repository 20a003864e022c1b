"""Training a detector, and measuring it."""

import json
import threading
from pathlib import Path
from typing import Annotated

import typer

from pairsift import settings as s
from pairsift.cli import options as o
from pairsift.cli.flags import Flags, with_settings
from pairsift.cli.render.scores import print_differences, print_scores
from pairsift.cli.render.terminal import step_bars
from pairsift.cli.signals import stop_on_signal
from pairsift.jobs.captioning import VLM_TIMEOUT_S
from pairsift.jobs.vlms import VlmChoice, Vlms
from pairsift.schemas.errors import PairsiftError, Stopped

app = typer.Typer(
    no_args_is_help=True, help="Teach a detector the cast, and measure it.\n\nExample: pairsift detector train --help"
)

UNTRAINED = "untrained"

Labels = Annotated[
    Path,
    typer.Argument(metavar="LABELS", help="JSON Lines or CSV of image and characters.", exists=True, dir_okay=False),
]
Detection = Annotated[s.CaptionSettings, Flags(without=["detector_url", "detector_api_key", "caption_lang"])]


@app.command()
@with_settings
def train(
    labels: Labels,
    cast_file: s.CastSettings,
    out: Annotated[Path, typer.Option(help="The adapter's folder.", metavar="DIR")],
    tuning: s.TrainingSettings,
    reading: o.Encoding,
    hardware: s.DeviceSettings,
) -> None:
    """Train on 80% of the frames, and measure on the rest. If it is interrupted, the same command goes on.

    Example: pairsift detector train gold.labels.jsonl --characters cast.toml --out detector/ --method probe
    """
    from pairsift.batch.detector import train as training
    from pairsift.batch.detector.dataset import build, look_at
    from pairsift.batch.detector.fit import LoraSettings
    from pairsift.batch.gold.features import FeatureExtractor
    from pairsift.batch.gold.frames import open_frames
    from pairsift.batch.gold.labels import read_labelled
    from pairsift.batch.readers.tables.rows import ReadOptions
    from pairsift.models.captioning.adapter import Method
    from pairsift.models.captioning.cast import load_cast
    from pairsift.models.captioning.prompting import Prompts
    from pairsift.streams.embedded.jars import cache_dir

    other_frames = tuning.one_of("negatives", "no_negatives")
    negatives = [tuning.negatives] if tuning.negatives and other_frames == "negatives" else []
    vlm, device, seed = tuning.vlm, hardware.device, tuning.seed
    training.check_folder(out)
    cast, extractor = load_cast(cast_file.characters), FeatureExtractor(cache_dir(), device)
    rows = read_labelled(labels, cast.names, reading.encoding)
    others = open_frames(negatives, ReadOptions()) if other_frames else None
    base = str(Path(vlm).resolve()) if vlm and Path(vlm).is_dir() else vlm
    references = tuning.references == "yes" if tuning.references else None
    settings = LoraSettings(tuning.epochs, tuning.frames_per_step, tuning.rank, tuning.learning_rate, references)
    recipe = training.Recipe(cast, Prompts(tuning.prompts), Method(tuning.method), base, settings, seed)
    with step_bars("frames") as show:
        data = build(look_at(rows, cast, extractor, show), cast, others, extractor, seed, show)
        try:
            with stop_on_signal() as stop:
                results = training.train(data, recipe, out, extractor, device, stop, show)
        except Stopped:
            raise PairsiftError("Stopped at a checkpoint. The same command goes on.") from None
    print(f"Trained on {results['training_frames']:,} frames and {results['negatives']:,} negatives.")
    print_scores("Held out", results["validation"])
    print(f"Adapter: {out}\nReport: {out / training.PAGE}")


@app.command("eval")
@with_settings
def evaluate(
    *,
    labels: Labels,
    captions: Detection,
    against: Annotated[
        str | None, typer.Option(help=f"A second detector: an adapter, or `{UNTRAINED}`.", metavar="DIR")
    ] = None,
    keep_seen: Annotated[bool, typer.Option("--keep-seen", help="Also count frames that were trained on.")] = False,
    as_json: o.Json = False,
    html: Annotated[Path | None, typer.Option(help="Also write a page of the wrong frames.", metavar="FILE")] = None,
    reading: o.Encoding,
    hardware: s.DeviceSettings,
) -> None:
    """Measure a detector against labels, or compare two. Without --adapter it is the untrained VLM.

    Example: pairsift detector eval test.jsonl --adapter detector/ --against untrained --html wrong.html
    """
    from pairsift.batch.detector.dataset import look_at
    from pairsift.batch.evaluation.detector import detect_all, render_page, results_of, unseen
    from pairsift.batch.gold.features import FeatureExtractor
    from pairsift.batch.gold.labels import read_labelled
    from pairsift.models.captioning.adapter import Adapter, Method, load_adapter
    from pairsift.models.captioning.cast import load_cast
    from pairsift.models.captioning.detector import Detector
    from pairsift.models.captioning.prompting import Prompts
    from pairsift.streams.embedded.jars import cache_dir

    characters, adapter, device = captions.characters, captions.adapter, hardware.device
    vlm, vlm_url, vlm_api_key = captions.vlm, captions.vlm_url, captions.vlm_api_key
    if html and (html.suffix.lower() not in (".html", ".htm") or not html.parent.is_dir()):
        raise typer.BadParameter("--html takes a name ending in .html, in a folder that exists.")
    if not (characters or adapter):
        raise typer.BadParameter("pass --characters, --adapter or both.")
    cast = load_cast(characters) if characters else load_adapter(adapter or Path()).cast
    folders = [adapter, *([None if against == UNTRAINED else Path(against)] if against else [])]
    adapters = [load_adapter(folder).for_cast(cast) if folder else None for folder in folders]
    rows, wording = read_labelled(labels, cast.names, reading.encoding), Prompts(captions.prompts)
    vlms = Vlms(device, captions.concurrency, threading.Event(), VLM_TIMEOUT_S)
    bases = [one.manifest.base_model for one in adapters if one and one.manifest.method is Method.LORA]

    def detector_for(one: Adapter | None) -> Detector:
        named = captions.detector if one is adapters[0] or not vlm_url else None
        if one:
            return vlms.trained(VlmChoice(named if vlm_url else named or vlm, vlm_url, vlm_api_key), one)
        name = named or vlm or (bases[0] if bases and not vlm_url else None)
        return vlms.detector(VlmChoice(name, vlm_url, vlm_api_key), cast, wording)

    with step_bars("frames") as show:
        every = look_at(rows, cast, FeatureExtractor(cache_dir(), device), show)
        labelled = unseen(every, [one for one in adapters if one and not keep_seen])
        outcomes = detect_all(list(map(detector_for, adapters)), labelled, show)
    results = results_of(outcomes, labelled, cast.names)
    results["left_out"] = len(every.labels) - len(labelled.labels)
    if as_json:
        print(json.dumps(results, indent=2))
    else:
        print_scores(results["model"], results)
        if against:
            print_scores(results["against"]["model"], results["against"])
            print_differences("first less second", results["difference"])
    if html:
        html.write_text(render_page(results, outcomes, labelled, cast.names), encoding="utf-8")
