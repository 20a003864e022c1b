"""A crawler and a reader that import nothing of pairsift. They have a Kafka client and the published schemas."""

import hashlib
import io
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

SCHEMAS = {
    name: load_schema(str(Path(__file__).parents[2] / f"schemas/avro/pairsift.{name}.avsc"))
    for name in ("Pair", "Routed", "Verdict")
}
HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(SCHEMAS["Pair"]), "CRC-64-AVRO"))
OUTPUT_TOPICS = {"accepted": "accept", "recaption": "recaption", "dropped": "drop", "dead": "dead"}


def content(pair):
    return hashlib.md5((pair["image"] or b"") + pair["text"].encode()).digest()


class Crawler:
    """It remembers what the brokers have acknowledged."""

    def __init__(self, servers, prefix):
        settings = {"bootstrap.servers": servers, "enable.idempotence": True, "message.timeout.ms": 0, "log_level": 0}
        self._producer = Producer(settings | {"sticky.partitioning.linger.ms": 0})
        self._topic = f"{prefix}raw"
        self.contents, self.sent = {}, Counter()

    def send(self, key, image, text):
        pair, body = {"key": key, "image": image, "text": text}, io.BytesIO()
        fastavro.schemaless_writer(body, SCHEMAS["Pair"], pair)
        self.contents[key] = content(pair)
        self._producer.produce(
            self._topic, HEADER + body.getvalue(), on_delivery=lambda error, _: error or self.sent.update([key])
        )
        self._producer.poll(0)

    def flush(self):
        assert not self._producer.flush(300)


def read(servers, topic, schema):
    """Every committed record, and its decoded value."""
    settings = {"isolation.level": "read_committed", "enable.partition.eof": True, "enable.auto.commit": False}
    with closing(Consumer({"bootstrap.servers": servers, "group.id": "outsider", "log_level": 0, **settings})) as c:
        unread = set(c.list_topics(topic, 60).topics[topic].partitions)
        c.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            message = c.poll(120)
            assert message is not None, f"{topic} does not end"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unread.discard(message.partition())
            else:
                value = message.value()
                yield message, value and fastavro.schemaless_reader(io.BytesIO(value[10:]), SCHEMAS[schema])


def first_verdicts(servers, prefix, before):
    verdicts = read(servers, f"{prefix}verdicts", "Verdict")
    return sum(verdict["revision"] == 1 and message.timestamp()[1] < before * 1000 for message, verdict in verdicts)


def banded(verdict):
    """The margin of the text that was judged, or its score if it has no margin."""
    signals = verdict["caption_signals" if verdict["original_text"] else "signals"]
    if signals and "margin" in signals["values"]:
        return signals["values"]["margin"]["value"]
    return (verdict["caption"] if verdict["original_text"] else verdict)["measurements"]["score"]


def copies(servers, prefix, low, min_side):
    """How many pairs are dropped as copies, and all that is wrong. A key ends with the number of its picture."""
    state = {verdict["id"]: verdict for _, verdict in read(servers, f"{prefix}state", "Verdict")}
    pictures, wrong = defaultdict(list), defaultdict(set)
    for verdict in state.values():
        if verdict["measurements"]:
            pictures[verdict["key"].split()[-1]].append(verdict)
    for picture, verdicts in pictures.items():
        good = [v for v in verdicts if banded(v) >= low and v["measurements"]["image"]["width"] >= min_side]
        files = {v["measurements"]["image"]["sha256"] for v in verdicts if v["route"] == "accept"}
        named = [state[v["duplicate_of"]] for v in verdicts if v["duplicate_of"]]
        checks = {
            "a good picture has lost all its copies": files or not good,
            "several copies are kept": len(files) <= 1,
            "a copy of another picture, or of a copy": all(v in verdicts and not v["duplicate_of"] for v in named),
        }
        for name in (name for name, holds in checks.items() if not holds):
            wrong[name].add(picture)
    return sum(bool(verdict["duplicate_of"]) for verdict in state.values()), dict(wrong)


def findings(servers, prefix, crawler, low):
    """Of a pipeline at rest, whose band starts at `low`: how many pairs are in each place, and all that is wrong."""
    places, wrong = defaultdict(list), defaultdict(set)
    for topic, route in OUTPUT_TOPICS.items():
        latest = {
            message.key(): routed and (routed["pair"]["key"], content(routed["pair"]), routed["verdict"]["revision"])
            for message, routed in read(servers, prefix + topic, "Routed")
        }
        for key, held, revision in filter(None, latest.values()):
            places[key].append((route, revision))
            if held != crawler.contents.get(key):
                wrong["altered"].add(key)
    history = defaultdict(list)
    for _, verdict in read(servers, f"{prefix}verdicts", "Verdict"):
        history[verdict["key"]].append(verdict["revision"])
    state = {verdict["key"]: verdict for _, verdict in read(servers, f"{prefix}state", "Verdict")}

    for key, arrivals in crawler.sent.items():
        if len(places[key]) != 1 or key not in state:
            wrong["in two places" if len(places[key]) > 1 else "lost"].add(key)
            continue
        verdict = state[key]
        checks = {
            "not where its verdict says": places[key] == [(verdict["route"], verdict["revision"])],
            "a revision missing or repeated": history[key] == list(range(1, verdict["revision"] + 1)),
            "duplicates miscounted": verdict["duplicates"] == arrivals - 1,
            "wrongly dead, or wrongly alive": (verdict["route"] == "dead") == key.startswith("broken"),
            "not under the last policy": verdict["reason"] not in ("in_band", "below_band")
            or (verdict["route"] == "accept") == (banded(verdict) >= low),
            "left waiting for a caption": verdict["route"] != "recaption",
        }
        for name in (name for name, holds in checks.items() if not holds):
            wrong[name].add(key)
    return Counter(route for found in places.values() for route, _ in found), dict(wrong)
