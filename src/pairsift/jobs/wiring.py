"""Pieces that several commands put together in the same way."""

import json
import logging
import os
from typing import TYPE_CHECKING

from pairsift.models.clip.presets import PRESETS
from pairsift.schemas.policy.file import PolicyFile, default_policy, load_policy, parse_policy, shipped_for
from pairsift.setting_sources import SettingError, Source
from pairsift.settings import ClusterSettings, ModelSettings, ReadSettings, StoreSettings
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.connection import read_connection, servers_in

if TYPE_CHECKING:
    from pairsift.batch.readers.tables.rows import ReadOptions
    from pairsift.models.measure import Measurer
    from pairsift.models.storage.store import ImageStore

log = logging.getLogger(__name__)

STORE_TIMEOUT_S = 120  # Of a command that somebody waits for. A worker waits for ever.


class ModelChoice:
    """`--model` and `--policy`. The weights load only when needed, so that a refusal comes before a download."""

    def __init__(self, model: str, policy: str | None, device: str | None = None) -> None:
        self.name, self._device = model, device
        self._measurer: Measurer | None = None
        self.named_policy = load_policy(policy) if policy else None

    @property
    def fingerprint(self) -> str:
        if self.name in PRESETS:
            return load_policy(self.name).policy.fingerprint
        return self.measurer().scorer.fingerprint

    def policy(self) -> PolicyFile:
        policy = self.named_policy or default_policy(self.fingerprint, self.name)
        policy.require(self.fingerprint, self.name)
        return policy

    def provisional_policy(self) -> PolicyFile:
        """To route by until a feed has been calibrated. Where none is shipped or named, it accepts every score."""
        if self.named_policy or shipped_for(self.fingerprint):
            return self.policy()
        model = json.dumps(self.name, ensure_ascii=False)
        toml = f'model = {model}\nfingerprint = "{self.fingerprint}"\n\n[default]\nlow = -1.0\nhigh = 1.0\n'
        return parse_policy(toml, "the provisional policy")

    def measurer(self) -> "Measurer":
        if self._measurer is None:
            log.info("Loading %s", self.name)
            from pairsift.models.clip.scorer import Scorer
            from pairsift.models.measure import Measurer

            self._measurer = Measurer(Scorer(self.name, self._device))
            if self.name in PRESETS:
                load_policy(self.name).require(self._measurer.scorer.fingerprint, f"the downloaded {self.name}")
        return self._measurer


def model_choice(settings: ModelSettings) -> ModelChoice:
    with settings.naming_source("policy"):
        return ModelChoice(settings.model, settings.policy, settings.device)


def named_servers(settings: ClusterSettings) -> str | None:
    """The servers from the most explicit source that names any. Within one source, `bootstrap_servers` wins."""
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
    if servers is not None and not servers.strip():  # As from a script's unset "$SERVERS". No other cluster was meant.
        name = "kafka" if settings.bootstrap_servers.strip() else "bootstrap_servers"
        raise SettingError(settings.where(name), "the list of servers is empty. Name one as HOST:PORT.")
    variables_win = settings.source("kafka") is Source.FILE
    connection = read_connection(_kafka_items(settings), os.environ, variables_win=variables_win)
    if "debug" in connection.settings:
        logging.getLogger("librdkafka").setLevel(logging.DEBUG)
    with settings.naming_source("topic_prefix"):
        return Cluster(servers or settings.bootstrap_servers, settings.topic_prefix, connection)


def cluster_of_run(settings: ClusterSettings) -> Cluster | None:
    """None for the run's own broker. Client settings that stand ready for other commands send no run to a cluster."""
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
    """With a `store` that allows any prefix, images by reference are read at once."""
    from pairsift.batch.readers.tables.rows import ReadOptions

    read = image_store(store).read if store and store.allow_images else None
    return ReadOptions(settings.image_column, settings.text_column, settings.encoding, read_reference=read)
