"""Failures of the disk, of SQLite and of Kafka, as errors that a user can act on."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from pairsift.schemas.errors import PairsiftError


@contextmanager
def as_pairsift_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PairsiftError(str(error)) from error
    except sqlite3.OperationalError as error:
        message = f"A local database failed: {error}. Is there room in the --state-dir, and in TMPDIR?"
        raise PairsiftError(message) from error
    except KafkaException as error:
        raise PairsiftError(f"Kafka: {error.args[0].str()}") from error
