"""Defines every setting, in the groups that commands and jobs share.

A setting has a flag, a variable and a key in the file, and means the same in each command that has it. An option that
says what one command is to do, or that borrows a setting's name for something else, is a plain flag and is not here.
"""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo

from pairsift.models.clip.presets import DEFAULT_MODEL, PRESETS
from pairsift.schemas.policy.rule_sets import RuleSet
from pairsift.schemas.words import language_code
from pairsift.setting_sources import Settings
from pairsift.streams.kafka.cluster import DEFAULT_PREFIX
from pairsift.streams.monitoring.health import STUCK_AFTER_S

UTF8 = "utf-8-sig"
WINDOW_UNITS = {"s": 1, "m": 60, "h": 3600}
MAX_WINDOWS, LONGEST_WINDOW_S = 4, 24 * 3600
OUT_HELP = "The folder for the shards, verdicts, summary and report, on a disk or as s3://BUCKET/FOLDER."


@dataclass(frozen=True, slots=True)
class Help:
    """Says how --help shows a setting. `default` describes a default that is worked out later."""

    text: str
    metavar: str | None = None
    default: str | None = None
    short_flag: str | None = None


def _valid_encoding(name: str) -> str:
    try:
        "".encode(name)  # codecs.lookup alone would also take `hex` and `zlib`.
    except LookupError:
        raise ValueError("it takes a text encoding, such as utf-8, gb18030 or cp1252.") from None
    return UTF8 if codecs.lookup(name).name == "utf-8" else name


def _valid_share(value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1:
        raise ValueError("it takes a share over 0 and up to 1, such as 0.05 for 5%.")
    return value


def _valid_language(tag: str) -> str:
    if not language_code(tag):
        raise ValueError("it takes a language code, such as en or zh.")
    return tag


def _valid_languages(tags: str) -> str:
    codes = [language_code(tag) or "" for tag in tags.split(",") if tag.strip()]
    if not all(codes):
        raise ValueError("it takes language codes, such as ja,ko.")
    return ",".join(codes)


def _valid_thresholds(text: str | None, info: ValidationInfo) -> str | None:
    from pairsift.batch.calibration.sweep import MAX_THRESHOLDS, parse_bounds, parse_thresholds

    on_band = not info.data.get("signal")
    try:
        if text:
            (parse_thresholds if on_band else parse_bounds)(text)
    except ValueError:
        kind = "numbers from -1 to 1 with up to three decimals" if on_band else f"up to {MAX_THRESHOLDS:,} numbers"
        raise ValueError(f"it takes {kind}, as 0.08,0.1 or 0.05:0.15:0.01.") from None
    return text


def window_spans(windows: str) -> dict[str, float]:
    """Returns the length in seconds of each window in a list such as `5m,1h`."""
    found = [re.fullmatch(r"([1-9][0-9]{0,5})([smh])", name.strip().lower()) for name in windows.split(",")]
    spans = {match[0]: float(int(match[1]) * WINDOW_UNITS[match[2]]) for match in found if match}
    if not all(found) or len(spans) > MAX_WINDOWS or max(spans.values()) > LONGEST_WINDOW_S:
        raise ValueError(f"it takes up to {MAX_WINDOWS} of 30s, 5m, 1h and the like, up to 24h.")
    return spans


def _valid_windows(windows: str) -> str:
    return ",".join(window_spans(windows))


# These settings belong to more than one group.
Device = Annotated[str | None, Help("cpu, cuda or cuda:N. Default: CUDA when there is one.")]
Characters = Annotated[Path | None, Help("A cast, whose names captions may use.", "FILE")]
PromptDir = Annotated[Path | None, Help("A folder of files that replace prompts.", "DIR")]
Concurrency = Annotated[int, Field(ge=1, le=1024), Help("Requests to a server at a time.")]
Seed = Annotated[int, Field(ge=0, le=2**32 - 1), Help("The same seed gives the same result.")]

Share = Annotated[float | None, AfterValidator(_valid_share)]


class ClusterSettings(Settings):
    """Names the pipeline to work on. `jobs.wiring.cluster_of` chooses among the several ways to name the servers."""

    bootstrap_servers: Annotated[str, Help("The Kafka cluster, as HOST:PORT[,HOST:PORT...].")] = "127.0.0.1:9092"
    topic_prefix: Annotated[str, Help("What the names of the topics and groups start with.")] = DEFAULT_PREFIX
    kafka: Annotated[
        tuple[SecretStr, ...],
        Help("A librdkafka setting, such as for TLS or SASL, or a file of them.", "NAME=VALUE|FILE", short_flag="-X"),
    ] = ()


class TopicSettings(ClusterSettings):
    """Adds what a command needs to create missing topics."""

    partitions: Annotated[
        int | None,
        Field(ge=1),
        Help("Partitions for new topics. A role can use at most that many workers.", default="12"),
    ] = None


class DeviceSettings(Settings):
    """Names the device for a command that runs a model but scores no pairs."""

    device: Device = None


class ModelSettings(Settings):
    """Names the model that scores pairs, and the policy that routes them."""

    model: Annotated[
        str, Help(f"{', '.join(PRESETS)}, an open_clip name (ARCHITECTURE/TAG or hf-hub:ORG/REPO), or a folder.")
    ] = DEFAULT_MODEL
    policy: Annotated[str | None, Help("A policy file, or a shipped one. Default: fitted to the input.")] = None
    rules: Annotated[
        RuleSet | None, Help("The set of rules on content. Default: standard, or with --policy the file's own.")
    ] = None
    device: Device = None
    batch_size: Annotated[int | None, Field(ge=1), Help("Pairs in a batch. Default: 32 to 128; 256 on CUDA.")] = None


class ReadSettings(Settings):
    image_column: Annotated[str | None, Help("The column that has the image's path or bytes.")] = None
    text_column: Annotated[str | None, Help("The column that has the text.")] = None
    encoding: Annotated[str, AfterValidator(_valid_encoding), Help("The encoding of text files.", default="UTF-8")] = (
        UTF8
    )


class StoreSettings(Settings):
    allow_images: Annotated[
        tuple[str, ...], Help("Read images by reference under this s3:// or file:// prefix.", "PREFIX")
    ] = ()


class CaptionSettings(Settings):
    """Names the VLM that writes captions, and the detector that finds the cast in an image."""

    characters: Characters = None
    adapter: Annotated[Path | None, Help("A detector from `detector train`.", "DIR")] = None
    vlm: Annotated[
        str | None, Help("A model on Hugging Face or in a folder, or a name on --vlm-url. Default: by the device.")
    ] = None
    vlm_url: Annotated[str | None, Help("A vLLM server to use, as http://HOST:8000/v1.", "URL")] = None
    vlm_api_key: Annotated[
        SecretStr | None, Help("The key for --vlm-url. Better set as PAIRSIFT_VLM_API_KEY.", "KEY")
    ] = None
    detector: Annotated[str | None, Help("The detector's model, or its name on a server. Default: --vlm.")] = None
    detector_url: Annotated[str | None, Help("The detector's server. Default: --vlm-url.", "URL")] = None
    detector_api_key: Annotated[SecretStr | None, Help("The key for --detector-url.", "KEY")] = None
    concurrency: Concurrency = 32
    prompts: PromptDir = None
    caption_lang: Annotated[
        str, AfterValidator(_valid_language), Help("The language to ask for, as a code.", "LANG")
    ] = "en"


class CastSettings(Settings):
    """Makes the cast required, for a command that cannot work without one."""

    characters: Annotated[Path, Help("The cast.", "FILE")]


class OutputSettings(Settings):
    out: Annotated[Path, Help(OUT_HELP, "DIR")]


class ExportSettings(Settings):
    out: Annotated[Path | None, Help(OUT_HELP, "DIR", default="the folder of --run")] = None


class ShardSettings(Settings):
    """Shapes the shards. One that is not given stays as the folder was last written."""

    images: Annotated[
        Literal["jpg", "png", "original"] | None,
        Help("Export the scored picture as JPEG or as lossless PNG, or export the crawled file.", default="jpg"),
    ] = None
    max_side: Annotated[
        int | None, Field(ge=0), Help("Scale exported images down to this many pixels a side. 0 sets no limit.")
    ] = None
    shard_size: Annotated[
        int | None,
        Field(ge=0),
        Help("The most pairs in a shard. 0 lets the export choose.", default="up to 10,000, in 8 shards or more"),
    ] = None


class SiftSettings(Settings):
    """Chooses the steps of a run that follow scoring."""

    no_recaption: Annotated[bool, Help("Leave pairs routed to recaption waiting, and load no VLM.")] = False
    calibrate: Annotated[bool, Help("Fit the bands of --policy to the input too, and show them.")] = False


class StateSettings(Settings):
    state_dir: Annotated[
        Path | None, Help("The folder for a router's cache of state.", "DIR", default="your cache folder")
    ] = None


class ReplaySettings(StateSettings):
    processes: Annotated[
        int | None, Field(ge=1), Help("How many processes share the partitions. Default: up to one for each core.")
    ] = None


class WorkerSettings(StateSettings):
    until_idle: Annotated[bool, Help("End once everything waiting has been handled.")] = False
    batch_wait: Annotated[float, Field(ge=0, le=60), Help("Seconds to wait for a batch to fill.")] = 0.1
    windows: Annotated[str, AfterValidator(_valid_windows), Help("The sliding windows of stats.")] = "5m,1h"
    worker_name: Annotated[
        str | None, Help("A name of its own, under which a restarted worker takes over at once.")
    ] = None
    dedup_elsewhere: Annotated[bool, Help("Route without dedup, which other workers then run.")] = False
    dedup_database: Annotated[
        SecretStr | None,
        Help("Keep dedup's index in this PostgreSQL database with pgvector.", "URL", default="in --state-dir"),
    ] = None
    skip_expired: Annotated[bool, Help("Go on past records that retention has removed.")] = False
    metrics_host: Annotated[str, Help("The address that serves /metrics, /healthz and /readyz.")] = "127.0.0.1"
    metrics_port: Annotated[
        int | None,
        Field(ge=0, le=65535),
        Help("The port for metrics and health checks.", default="the first free from 9464"),
    ] = None
    stuck_after: Annotated[float, Field(ge=1), Help("Seconds without progress after which /healthz fails.")] = (
        STUCK_AFTER_S
    )
    grace: Annotated[
        float, Field(ge=0), Help("Seconds that a VLM or a store gets to finish its batch after SIGTERM.")
    ] = 20


class LogSettings(Settings):
    log_format: Annotated[Literal["text", "json"], Help("The format of the log on stderr.")] = "text"


class BrokerSettings(Settings):
    port: Annotated[int, Field(ge=0, le=65535), Help("The broker's port on 127.0.0.1. 0 picks a free one.")] = 9092
    data: Annotated[Path | None, Help("Where the topics are kept.", "DIR", default="your data folder")] = None


class CalibrationSettings(Settings):
    mismatch_rate: Annotated[Share, Help("Let this share of decoys pass.", "R")] = None
    max_noise: Annotated[Share, Help("Allow this much noise among accepted pairs.", "R")] = None
    keep: Annotated[Share, Help("Keep this top share of each language.", "F")] = None
    precision: Annotated[
        Share, Help("The precision to aim at, by --labels or a match or grades column.", "P", default="0.9")
    ] = None
    unreadable: Annotated[
        str, AfterValidator(_valid_languages), Help("Languages to mark unreadable whatever the data says.", "LANG,...")
    ] = ""


class SweepSettings(Settings):
    signal: Annotated[
        str | None, Help("The signal, field or rule to try bounds on.", "NAME", default="the band's low edge")
    ] = None
    thresholds: Annotated[
        str | None,
        AfterValidator(_valid_thresholds),
        Help("A list (0.08,0.1) or FROM:TO:STEP. Default: where the values lie."),
    ] = None
    format: Annotated[Literal["table", "csv", "json"], Help("The format of what is printed.")] = "table"
    html: Annotated[Path | None, Help("Also write plots and sample pairs here.", "FILE")] = None


class SampleSettings(Settings):
    size: Annotated[int | None, Field(ge=1, le=10_000), Help("Frames to choose.", default="one a cluster")] = None
    seed: Seed = 0


class TrainingSettings(Settings):
    method: Annotated[Literal["lora", "probe"], Help("LoRA on the VLM, or a linear probe on CLIP, in seconds.")] = (
        "lora"
    )
    vlm: Annotated[str | None, Help("The base model, or its folder. Default: by the device.")] = None
    negatives: Annotated[Path | None, Help("Pictures with none of the cast.", "INPUT", default="22 stock photos")] = (
        None
    )
    no_negatives: Annotated[bool, Help("Train on the labelled frames alone.")] = False
    epochs: Annotated[int, Field(ge=1, le=1000), Help("Passes over the frames.")] = 5
    frames_per_step: Annotated[int, Field(ge=1, le=256), Help("Frames in a training step. Fewer need less memory.")] = 2
    learning_rate: Annotated[
        float | None, Field(ge=1e-7, le=0.1), Help("The learning rate at its peak.", default="by the model's size")
    ] = None
    rank: Annotated[int, Field(ge=1, le=16), Help("The rank of LoRA. vLLM takes at most 16 by default.")] = 16
    references: Annotated[
        Literal["yes", "no"] | None,
        Help("Show the cast's reference pictures in the prompt.", default="from a billion parameters on"),
    ] = None
    seed: Seed = 0
    prompts: PromptDir = None


class JudgeSettings(Settings):
    characters: Characters = None
    judge_url: Annotated[str | None, Help("Any OpenAI-compatible server, as https://HOST/v1.", "URL")] = None
    judge_model: Annotated[str | None, Help("The judge's model: a name on --judge-url, or else one to load.")] = None
    judge_api_key: Annotated[
        SecretStr | None, Help("The key for --judge-url. Better set as PAIRSIFT_JUDGE_API_KEY.", "KEY")
    ] = None
    concurrency: Concurrency = 8


GROUPS = [group for group in list(globals().values()) if isinstance(group, type) and issubclass(group, Settings)]
