"""Running one program on one job, in a fresh folder."""

import http.client
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from .jobs import Job
from .peers import DuckDb
from .process import Process, RunError, Usage, median
from .shippers import Setup, Shipper, Shipq
from .sinks import Sink, sink_for
from .workload import Generator, Input, Line, Shape, generate

REQUEST_BYTES = 1 << 20
SENDERS = 4


@dataclass
class Bench:
    shipq: Shipq
    peers: list[Shipper]
    folder: Path
    records: int
    seed: int
    runs: int
    window_seconds: float
    backlog_gb: float
    logs: list[Path]
    inputs: dict[tuple[Line, int], Input] = field(default_factory=dict)

    def input(self, shape: Shape) -> Input:
        return self.lines(getattr(Generator, shape), self.records)

    def lines(self, line: Line, records: int) -> Input:
        if (line, records) not in self.inputs:
            self.inputs[line, records] = generate(self.folder / f"{len(self.inputs)}.log", line, records, self.seed)
        return self.inputs[line, records]

    def shippers(self, job: Job) -> list[Shipper]:
        return [shipper for shipper in (self.shipq, *self.peers) if job.output in shipper.outputs]

    @contextmanager
    def setup(self, job: Job, source: Path | str, sink: Callable[[Path], Sink] | None = None) -> Iterator[Setup]:
        """A relative `source` is in an empty folder of this run's own."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            folder = Path(name)
            for part in ("in", "state", "out"):
                (folder / part).mkdir()
            with closing(sink(folder / "out") if sink else sink_for(job, folder / "out")) as opened:
                yield Setup(job, folder / "in" / source, folder / "state", opened)

    def median_run(self, shipper: Shipper, job: Job, source: Input) -> Usage:
        """The median of each figure, over runs that each delivered every record once."""
        return median([self.run(shipper, job, source) for _ in range(self.runs)])

    def run(self, shipper: Shipper, job: Job, source: Input, cores: int | None = None) -> Usage:
        # What the last run left unwritten would otherwise slow this one's syncs.
        os.sync()
        with self.setup(job, source.path) as setup:
            once = shipper.once_command(setup)
            with start(once or shipper.command(setup), setup, cores) as process:
                if job.output == "http":
                    post(process, setup.port, shipper.http_path, bodies(source.path))
                if not once:
                    process.expect(source.records, setup.sink.count)
                usage = process.succeed() if once else process.end()
            setup.sink.verify(source.records)
            if isinstance(shipper, DuckDb):
                # Starting Python is no part of DuckDB's work.
                with start(shipper.sql("SELECT 1"), setup) as idle:
                    usage = replace(usage, cpu_seconds=max(usage.cpu_seconds - idle.succeed().cpu_seconds, 0.001))
        return usage


def start(command: list[str], setup: Setup, cores: int | None = None, out: Path | None = None) -> Process:
    return Process(command, setup.state.parent / "log", cores, out)


def run_once(daemon: list[str], setup: Setup) -> Usage:
    with start([*daemon, "--once"], setup) as process:
        return process.succeed()


def bodies(path: Path, size: int = REQUEST_BYTES) -> Iterator[bytes]:
    with path.open("rb") as file:
        while body := file.read(size) + file.readline():
            yield body


def wait_listening(process: Process, port: int) -> None:
    def listens() -> int:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.expect(1, listens)


def post(
    process: Process,
    port: int,
    path: str,
    requests: Iterable[bytes],
    connections: int = SENDERS,
    headers: dict[str, str] | None = None,
) -> None:
    """Sends bodies to a process over a few connections, once it listens."""
    remaining, turn = iter(requests), threading.Lock()

    def next_body() -> bytes:
        with turn:
            return next(remaining, b"")

    def send(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            while body := next_body():
                connection.request("POST", path, body, headers or {"Content-Type": "application/x-ndjson"})
                reply = connection.getresponse()
                text = reply.read()
                if reply.status >= 300:
                    raise RunError(f"a request was answered with {reply.status}: {text!r}")

    wait_listening(process, port)
    try:
        with ThreadPoolExecutor(connections) as senders:
            list(senders.map(send, range(connections)))
    except (OSError, http.client.HTTPException) as error:
        raise process.failure(f"a request failed: {error}") from error
