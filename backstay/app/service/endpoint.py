"""/live, /health and /metrics."""

import json
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from backstay.domain.errors import InputError, UnavailableError
from backstay.workflows.service.background_loop import BackgroundLoop
from backstay.workflows.workspace import Workspace


@contextmanager
def serving(
    workspace: Workspace, loops: Sequence[BackgroundLoop], host: str, port: int
) -> Iterator[str]:
    registry = CollectorRegistry()
    registry.register(_Metrics(workspace, loops))
    ProcessCollector(registry=registry)

    def answer(path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            return 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(registry)
        if path == "/live":
            return 200, "application/json", b'{"status": "alive"}'
        if path == "/health":
            is_well = not any(loop.problem for loop in loops)
            parts = {loop.name: loop.problem or "ok" for loop in loops}
            body = json.dumps({"status": "ok" if is_well else "degraded", "duties": parts})
            return 200 if is_well else 503, "application/json", body.encode()
        return 404, "text/plain", b"Try /live, /health or /metrics.\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()


@dataclass(eq=False)
class _Metrics(Collector):
    workspace: Workspace
    loops: Sequence[BackgroundLoop]

    def collect(self) -> Iterator[Metric]:
        loops = {loop.name: loop for loop in self.loops}
        up = {name: loop.problem is None for name, loop in loops.items()}
        yield _gauge("duty_up", "1 while the loop has no problem.", "duty", up)
        seconds = {name: loop.step_seconds for name, loop in loops.items()}
        yield _gauge("duty_step_seconds", "The length of its last step.", "duty", seconds)
        failures = CounterMetricFamily("backstay_duty_failures", "Failed steps.", labels=["duty"])
        for name, loop in loops.items():
            failures.add_metric([name], loop.failures)
        yield failures
        with suppress(UnavailableError):  # The figures above say so.
            yield from self._from_store()

    def _from_store(self) -> Iterator[Metric]:
        store, sources = self.workspace.store, self.workspace.settings.sources
        counts = {status.value: n for status, n in store.listings.open_counts().items()}
        yield _gauge("open_cases", "Open cases.", "status", counts)
        scans = {name: scan for name, scan in store.activity.scans().items() if name in sources}
        times = {n: s.succeeded_at.timestamp() if s.succeeded_at else 0 for n, s in scans.items()}
        yield _gauge("last_scan_timestamp_seconds", "The last successful scan.", "source", times)
        unchecked = {name: len(scan.unchecked) for name, scan in scans.items()}
        yield _gauge(
            "unchecked_tables", "Tables the last scan could not check.", "source", unchecked
        )
        calls = store.activity.model_calls()
        yield GaugeMetricFamily("backstay_model_calls_last_hour", "Spent of the budget.", calls)
        late = sum(bool(delivery.failures) for delivery in store.deliveries.unsent().values())
        yield GaugeMetricFamily("backstay_notifications_failing", "Waiting for a retry.", late)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"backstay_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
