"""Converts records to and from Avro's single-object encoding: C3 01, the schema's CRC-64, then the body."""

import io
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import fastavro
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form
from fastavro.types import Schema
from pydantic import TypeAdapter, ValidationError

from pairsift.schemas.errors import Unreadable
from pairsift.schemas.limits import RAW_BYTES, truncate_to_limits
from pairsift.schemas.records import (
    AppliedPolicy,
    AssetPart,
    Block,
    Fault,
    Pair,
    Proposal,
    Reason,
    Resent,
    Routed,
    SignalUpdate,
    Vectors,
    Verdict,
    cause_of_death,
    pair_id,
    record_id,
)
from pairsift.schemas.words import UNDETERMINED, language_code

log = logging.getLogger(__name__)

AVRO_DIR = Path(__file__).parents[1] / "avro"
MAGIC = b"\xc3\x01"
HEADER_BYTES = len(MAGIC) + 8

T = TypeVar("T")


def _header(schema: Schema) -> bytes:
    return MAGIC + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def _layouts(schema: Any) -> dict[str, list[tuple[str, str | None, bool]]]:
    """Lists each record's fields as (the field's name, the record that it holds if any, whether it may be null)."""
    records = schema["__named_schemas"]

    def layout(field: str, kind: Any) -> tuple[str, str | None, bool]:
        inner = kind[-1] if isinstance(kind, list) else kind
        inner = inner.get("values", inner) if isinstance(inner, dict) else inner  # A map may hold records.
        name = inner.get("name") if isinstance(inner, dict) else inner
        return field, name if name in records else None, isinstance(kind, list)

    return {name: [layout(f["name"], f["type"]) for f in record["fields"]] for name, record in records.items()}


class Codec(Generic[T]):
    """Encodes and decodes one kind of record."""

    def __init__(self, record: type[T], translate: Callable[[Any], Any] = lambda fields: fields) -> None:
        """`translate` gets the fields as they were sent, before they are validated.

        The codec also reads the record's schemas in `avro/earlier/`, which lack some fields at the end.
        """
        self._name, self._translate = f"pairsift.{record.__name__}", translate
        self._schema = cast(dict[str, Any], load_schema(str(AVRO_DIR / f"{self._name}.avsc")))
        self._header = _header(self._schema)
        earlier = [load_schema(str(path)) for path in AVRO_DIR.glob(f"earlier/{self._name}.*.avsc")]
        self._writers = {_header(schema): schema for schema in [*earlier, self._schema]}
        self._adapter, self._layouts = TypeAdapter(record), _layouts(self._schema)

    def wrote(self, data: bytes | None) -> bool:
        """Tells whether the bytes start with the header that this codec writes."""
        return data is not None and data.startswith(self._header)

    def encode(self, record: T) -> bytes:
        out = io.BytesIO()
        out.write(self._header)
        fastavro.schemaless_writer(out, self._schema, self._fields(record, self._name))
        return out.getvalue()

    def _fields(self, record: object, name: str) -> dict[str, object]:
        """Returns a record's fields for fastavro. A record in a union is given with its name, since fastavro would
        otherwise validate all of it first, which takes most of the time."""
        fields = {}
        for field, inner, is_optional in self._layouts[name]:
            value = getattr(record, field)
            if inner and isinstance(value, dict):
                value = {key: self._fields(item, inner) for key, item in value.items()}
            elif inner and value is not None:
                value = (inner, self._fields(value, inner)) if is_optional else self._fields(value, inner)
            fields[field] = value
        return fields

    def decode(self, data: bytes | None) -> T:
        """Returns the record, or raises `Unreadable`, whatever is wrong with the bytes."""
        if not data:
            raise Unreadable(Reason.NOT_AVRO, "the record has no value")
        if not data.startswith(MAGIC):
            hint = " (a zero byte starts Confluent's registry framing)" if data[0] == 0 else ""
            raise Unreadable(Reason.NOT_AVRO, f"the record starts with {data[:2].hex(' ')}, not with c3 01{hint}")
        if (header := data[: len(self._header)]) not in self._writers:
            detail = f"the schema {header[2:].hex()} is not {self._name} ({self._header[2:].hex()})"
            raise Unreadable(Reason.UNKNOWN_SCHEMA, detail)
        record, extra = self._read(data, self._writers[header])
        if extra:  # fastavro would ignore them.
            raise Unreadable(Reason.BROKEN_RECORD, f"{extra:,} bytes follow the end of the record")
        return record

    def decode_extended(self, data: bytes) -> T | None:
        """Reads a record whose schema adds fields at the end of today's, without those. Returns None for any other."""
        with suppress(Unreadable):
            record, extra = self._read(data, self._schema)
            if extra and data[: len(self._header)] not in self._writers:
                return record
        return None

    def _read(self, data: bytes, writer: Schema) -> tuple[T, int]:
        """Returns the record, and how many bytes follow it."""
        stream = io.BytesIO(data)
        stream.seek(len(self._header))
        try:
            # A field that an earlier schema lacks gets the dataclass's default.
            record = self._adapter.validate_python(self._translate(fastavro.schemaless_reader(stream, writer, None)))
        except ValidationError as error:
            problem = error.errors()[0]
            # A newer release can add a route or a flag without changing the schema.
            reason = Reason.UNKNOWN_SCHEMA if problem["type"] == "enum" else Reason.BROKEN_RECORD
            raise Unreadable(reason, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
        except (EOFError, IndexError, OverflowError, TypeError, ValueError) as error:
            detail = f"the body is not a {self._name} ({type(error).__name__}: {error})"
            raise Unreadable(Reason.BROKEN_RECORD, detail) from error
        return record, len(data) - stream.tell()


def salvage(data: bytes | None, fault: Fault) -> Pair:
    """Wraps bytes that could not be read in a pair, which carries them to `dead`."""
    data = data or b""
    if len(data) > RAW_BYTES:
        fault = replace(fault, detail=f"{fault.detail}; kept are the first {RAW_BYTES:,} of its {len(data):,} bytes")
    return Pair(fault=replace(fault, data=data[:RAW_BYTES]))


def _normalise_fault(pair: dict[str, Any]) -> dict[str, Any]:
    if fault := pair.get("fault"):
        fault["reason"], fault["detail"] = cause_of_death(fault["reason"], fault["detail"])
    return pair


def _nest_signals(record: dict[str, Any]) -> dict[str, Any]:
    """Moves the signals and the vectors from the end of a record into the measurements that they belong to."""
    caption = record["caption"]
    for measurements, prefix in ((record["measurements"], ""), (caption and caption["measurements"], "caption_")):
        for name in ("signals", "vectors") if measurements else ():
            if value := record.get(prefix + name):
                measurements[name] = value
    return record


def _nest_proposal(proposal: dict[str, Any]) -> dict[str, Any]:
    if measurements := proposal["measurements"]:
        measurements["cleaned_text"] = proposal.get("cleaned_text")
    return _nest_signals(proposal)


def _nest_verdict(verdict: dict[str, Any]) -> dict[str, Any]:
    if (measurements := verdict["measurements"]) and verdict.get("uncleaned_text") is not None:
        measurements["cleaned_text"] = verdict["text" if verdict["original_text"] is None else "original_text"]
    return _nest_signals(verdict)


PAIR = Codec(Pair, _normalise_fault)
PROPOSAL = Codec(Proposal, _nest_proposal)
VERDICT = Codec(Verdict, _nest_verdict)
ROUTED = Codec(Routed, lambda routed: routed | {"verdict": _nest_verdict(routed["verdict"])})
SIGNAL_UPDATE = Codec(SignalUpdate)
VECTORS = Codec(Vectors)
ASSET_PART = Codec(AssetPart)
RESENT = Codec(Resent)
APPLIED_POLICY = Codec(AppliedPolicy)
BLOCK = Codec(Block)


def raw_pair(value: bytes | None) -> Pair:
    """Returns the pair in a record of `raw`. Bytes that cannot be read give a pair with a fault."""
    try:
        pair = PAIR.decode(value)
    except Unreadable as error:
        # Fields are only ever added to a pair at its end, so a crawler may have a newer schema than this worker.
        newer = PAIR.decode_extended(value) if value and error.fault.reason is Reason.UNKNOWN_SCHEMA else None
        if not (value and newer and _is_plausible(newer)):
            return salvage(value, error.fault)
        _warn_once(value[2:10].hex())
        pair = newer
    # Compression, or a higher limit on `raw`, lets in records that no other topic could hold.
    return pair if len(value or b"") <= RAW_BYTES else truncate_to_limits(pair)


def _is_plausible(pair: Pair) -> bool:
    """Tells whether each value suits its field. A field added anywhere but at the end shifts the values after it."""
    return (
        bool(pair.image) + bool(pair.image_uri) + bool(pair.fault) == 1
        and (not pair.url or "/" in pair.url)
        and (not pair.lang or language_code(pair.lang) is not None or pair.lang == UNDETERMINED)
        and not (pair.domain or "").startswith("{")
        and (pair.metadata or "{").lstrip().startswith("{")
    )


@lru_cache(maxsize=256)
def _warn_once(schema: str) -> None:
    log.warning("Pairs of the newer schema %s are read without the fields that it adds at the end.", schema)


def is_from_newer_release(key: bytes | None, value: bytes | None, error: Unreadable) -> bool:
    """Tells whether a proposal or a verdict that could not be read was written by a newer pairsift.

    In every release, such a record begins with its id, which is also its key.
    """
    begins_with_id = bool(key and value and len(key) == 32 and value[10:43] == b"\x40" + key)  # 32, as Avro writes it.
    return begins_with_id and error.fault.reason is Reason.UNKNOWN_SCHEMA


def id_of(pair: Pair) -> str:
    return pair_id(pair.image, pair.text) if pair.image else record_id(PAIR.encode(pair))


def reference_id(pair: Pair) -> str:
    """Returns an id for a pair's URI and text, whatever its other fields. It blocks a reference that is still
    unread."""
    return id_of(Pair(text=pair.text, image_uri=pair.image_uri))


def raw_ids_of(pair: Pair) -> set[str]:
    """Returns the ids that `id_of` gives today to the `raw` record of a pair that came without an image.

    They need not be the pair's id. A reference gets its id from the image in the store, and a dead record has the id
    that the release which met it gave it.
    """
    records = [] if pair.image else [PAIR.encode(pair), pair.fault.data if pair.fault else None]
    return {id_of(raw_pair(record)) for record in records if record}
