"""Serves /metrics, /healthz and /readyz over HTTP."""

import errno
import logging
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import Metric, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.monitoring.health import Health
from pairsift.streams.monitoring.metrics import REGISTRY

log = logging.getLogger(__name__)

PORTS = range(9464, 9564)  # Without --metrics-port, workers on one machine each take the first free one.


class _PipelineRegistry:
    """Labels every sample with the pipeline's prefix, since one Prometheus may watch several pipelines.

    It also leaves out the `_created` series. prometheus_client's own switch for that would affect the whole process.
    """

    def __init__(self, prefix: str) -> None:
        self._label = {"pipeline": prefix}

    def collect(self) -> Iterator[Metric]:
        for family in REGISTRY.collect():
            kept = (sample for sample in family.samples if sample.name != f"{family.name}_created")
            family.samples = [sample._replace(labels=sample.labels | self._label) for sample in kept]
            yield family

    def restricted_registry(self, _: Iterable[str]) -> "_PipelineRegistry":
        return self


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(health: Health, prefix: str, host: str, port: int | None) -> Iterator[int]:
    metrics: Any = make_wsgi_app(_PipelineRegistry(prefix))
    probes = {"/healthz": health.why_not_alive, "/readyz": health.why_not_ready}

    def application(request: dict[str, Any], respond: Any) -> Any:
        if (path := request["PATH_INFO"]) == "/metrics":
            return metrics(request, respond)
        problem = probes[path]() if path in probes else "Try /metrics, /healthz or /readyz."
        status = "404 Not Found" if path not in probes else "503 Service Unavailable" if problem else "200 OK"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{problem or 'ok'}\n".encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    for candidate in PORTS if port is None else [port]:
        try:
            server = make_server(host, candidate, application, Server, _QuietHandler)
            break
        except OSError as error:
            if port is not None or error.errno != errno.EADDRINUSE or candidate == PORTS[-1]:
                raise PairsiftError(f"Cannot serve metrics on {host} port {candidate}: {error.strerror}.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        log.info("Metrics are at http://%s:%d/metrics", f"[{host}]" if ":" in host else host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()
