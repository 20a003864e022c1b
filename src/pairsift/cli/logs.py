"""Sends the command's logs and its last error to stderr, as text or as JSON."""

import logging
import os
import sys

from pairsift.schemas.words import escape_controls

log = logging.getLogger("pairsift")

KAFKA_ERROR_INTERVAL_S = 30


class _StderrHandler(logging.Handler):
    """Looks sys.stderr up for each record, because a progress bar replaces it to keep lines from tearing."""

    is_json = False

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"{escape_controls(self.format(record))}\n")


class _KafkaErrorThrottle(logging.Filter):
    """Passes one error of the Kafka clients now and then, since each reports every attempt to reach a dead broker."""

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.ERROR or not record.name.startswith(("librdkafka", "aiokafka")):
            return True
        if record.created < self._quiet_until:
            return False
        self._quiet_until = record.created + KAFKA_ERROR_INTERVAL_S
        return True


_HANDLER = _StderrHandler()


def start_logging() -> None:
    _HANDLER.addFilter(_KafkaErrorThrottle())
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", handlers=[_HANDLER])
    log.setLevel(logging.INFO)
    for library in ("librdkafka", "aiokafka", "faust", "mode"):  # Their warnings are about retries that they handle.
        logging.getLogger(library).setLevel(logging.ERROR)
    # Faust logs each start and stop of a service under the module of its class, and this module subclasses two.
    logging.getLogger("pairsift.streams.stats.app").setLevel(logging.WARNING)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


def choose_format(name: str) -> None:
    if name == "json":
        from pythonjsonlogger.json import JsonFormatter

        fields = {"levelname": "level", "name": "logger"}
        _HANDLER.setFormatter(JsonFormatter([*fields, "message"], rename_fields=fields, timestamp="time"))
        _HANDLER.is_json = True
        logging.captureWarnings(capture=True)
        sys.excepthook = lambda *error: log.critical("pairsift has crashed", exc_info=error)
        os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error")


def fail(message: str) -> None:
    if _HANDLER.is_json:
        log.error("%s", message)
    sys.exit(1 if _HANDLER.is_json else f"Error: {escape_controls(message)}")
