"""Exports a worker's statistics through prometheus_client.

This prints them once. A service would register the collector, and then call
`prometheus_client.start_http_server(9100, addr="127.0.0.1")`.
"""

import collections
import dataclasses
from collections.abc import Iterator

import sennit
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

# These say how things are now. The others only rise.
GAUGES = {"endpoints", "held_messages", "held_bytes", "memory_bytes"}


class WorkerCollector(Collector):
    """A worker's statistics and list may be read from any thread, such as the HTTP server's."""

    def __init__(self, worker: "sennit.Worker | sennit.aio.Worker") -> None:
        self.worker = worker

    def collect(self) -> Iterator[Metric]:
        stats = self.worker.stats()
        for name, value in dataclasses.asdict(stats).items():
            if name != "errors":
                family = GaugeMetricFamily if name in GAUGES else CounterMetricFamily
                yield family(f"sennit_{name}", f"Sennit's statistic {name}", value=value)

        errors = CounterMetricFamily("sennit_errors", "Failures", labels=["status"])
        for status, count in stats.errors_by_status.items():
            errors.add_metric([status], count)
        yield errors

        pending = GaugeMetricFamily("sennit_pending", "What waits", labels=["kind", "waits_for"])
        counts = collections.Counter((item.kind, item.waits_for) for item in self.worker.pending())
        for labels, count in counts.items():
            pending.add_metric(labels, count)
        yield pending


def main() -> None:
    with sennit.Worker() as worker:
        registry = CollectorRegistry()
        registry.register(WorkerCollector(worker))

        # One message that nobody receives, and one receive that is cancelled.
        worker.connect(worker.address).send(b"hello", tag=1, level="delivered")
        worker.irecv(tag=2).cancel()
        print(generate_latest(registry).decode(), end="")


if __name__ == "__main__":
    main()
