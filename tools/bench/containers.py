"""What a container runtime's log format costs over plain lines."""

from collections.abc import Iterator
from pathlib import Path

from .checks import Finding
from .jobs import BY_NAME
from .runner import Bench
from .shippers import Options, Setup, Shipq
from .workload import Input, clock


class PodLogs(Shipq):
    @staticmethod
    def source(setup: Setup) -> Options:
        # Nothing listens on this run's port, so no cluster is asked, even when the benchmark runs in a pod.
        kubernetes = {"pod_logs": str(setup.source.parents[2]), "url": f"http://127.0.0.1:{setup.port}"}
        return {"type": "container", "kubernetes": kubernetes}


def as_cri(plain: Input, path: Path) -> Input:
    path.parent.mkdir(parents=True)
    with plain.path.open(encoding="utf-8") as lines, path.open("w", encoding="utf-8") as log:
        for seq, line in enumerate(lines):
            log.write(f"{clock(seq, '%Y-%m-%dT%H:%M:%S')}.{seq % 1000:03}123456Z stdout F {line}")
    return Input(path, plain.records)


def cri(bench: Bench) -> Iterator[Finding]:
    plain = bench.input("json")
    wrapped = as_cri(plain, bench.folder / "pods/shop_web_1234/app/0.log")
    for job in (BY_NAME["A"], BY_NAME["B"]):
        lines = bench.median_run(bench.shipq, job, plain).cpu_seconds
        pods = bench.median_run(PodLogs(bench.shipq.binary), job, wrapped).cpu_seconds
        result = f"{pods / lines:.2f}x ({pods:.2f} s against {lines:.2f} s of CPU)"
        yield Finding(f"CRI logs against plain lines, job {job.name}", result, "within 1.5x", pods / lines <= 1.5)
    wrapped.path.unlink()
