"""Builds the objects that groups of settings describe: the model, the cluster, the image store, the read options."""

import logging
import os
from typing import TYPE_CHECKING

from pairsift.jobs.model_choice import ModelChoice
from pairsift.schemas.policy.model import Policy
from pairsift.setting_sources import SettingError, Source
from pairsift.settings import ClusterSettings, ModelSettings, ReadSettings, ShardSettings, StoreSettings
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.connection import read_connection, servers_in

if TYPE_CHECKING:
    from pairsift.batch.readers.tables.rows import ReadOptions
    from pairsift.batch.writers.options import ExportOptions
    from pairsift.models.storage.store import ImageStore

STORE_TIMEOUT_S = 120  # This limits a command that somebody waits for. A worker waits for ever.


def model_choice(settings: ModelSettings) -> ModelChoice:
    with settings.naming_source("policy"):
        return ModelChoice(settings.model, settings.policy, settings.device, rules=settings.rules)


def pipeline_model(settings: ModelSettings, policy: Policy | None) -> ModelChoice:
    """Returns the model that the user named, or else the one that a pipeline's policy names."""
    named = policy.model if policy and not settings.is_given("model") else None
    return ModelChoice(named or settings.model, None, settings.device)


def named_servers(settings: ClusterSettings) -> str | None:
    """Returns the servers from the most explicit source that names any. Within one source, `bootstrap_servers` wins."""
    with settings.naming_source("kafka"):
        named = [
            (settings.source("bootstrap_servers"), settings.bootstrap_servers),
            (Source.VARIABLE, servers_in((), os.environ) or None),
            (settings.source("kafka"), servers_in(_kafka_items(settings), {})),
        ]
    source, servers = max((one for one in named if one[1] is not None), key=lambda one: one[0])
    return None if source is Source.DEFAULT else servers


def cluster_of(settings: ClusterSettings) -> Cluster:
    servers = named_servers(settings)
    # A script's unset "$SERVERS" gives an empty list, which must not fall back to another cluster.
    if servers is not None and not servers.strip():
        name = "kafka" if settings.bootstrap_servers.strip() else "bootstrap_servers"
        raise SettingError(settings.where(name), "the list of servers is empty. Name one as HOST:PORT.")
    variables_win = settings.source("kafka") is Source.FILE
    connection = read_connection(_kafka_items(settings), os.environ, variables_win=variables_win)
    if "debug" in connection.settings:
        logging.getLogger("librdkafka").setLevel(logging.DEBUG)
    with settings.naming_source("topic_prefix"):
        return Cluster(servers or settings.bootstrap_servers, settings.topic_prefix, connection)


def cluster_of_run(settings: ClusterSettings) -> Cluster | None:
    """Returns the cluster that was named for a run, or None if the run is to start its own broker.

    Client settings in a variable or a file are there for other commands, so servers among them do not count.
    """
    is_typed = settings.source("kafka") is Source.FLAG and servers_in(_kafka_items(settings), {})
    is_meant = is_typed or settings.is_given("bootstrap_servers")
    return cluster_of(settings) if is_meant and named_servers(settings) else None


def _kafka_items(settings: ClusterSettings) -> list[str]:
    return [item.get_secret_value() for item in settings.kafka]


def image_store(settings: StoreSettings) -> "ImageStore":
    from pairsift.models.storage.store import ImageStore

    with settings.naming_source("allow_images"):
        return ImageStore(settings.allow_images, timeout_s=STORE_TIMEOUT_S)


def read_options(settings: ReadSettings, store: StoreSettings | None = None) -> "ReadOptions":
    """If `store` allows a prefix, an image under it is fetched as its row is read."""
    from pairsift.batch.readers.tables.rows import ReadOptions

    read = image_store(store).read if store and store.allow_images else None
    return ReadOptions(settings.image_column, settings.text_column, settings.encoding, read_reference=read)


def export_options(shards: ShardSettings, format_: str | None, embeddings: bool | None) -> "ExportOptions":
    """Returns options in which only what the user gave is set."""
    from pairsift.batch.writers.options import ExportOptions, Format

    if format_ not in (None, *Format):
        raise SettingError("'--format'", f"it takes {' or '.join(Format)}.")
    given = shards.model_dump() | {"format": format_, "embeddings": embeddings}
    return ExportOptions.model_validate({name: value for name, value in given.items() if value is not None})
