"""The measurements beside throughput: idle cost, memory, scaling, latency, start-up and crashes."""

import itertools
import os
import random
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from .jobs import BY_NAME, JOBS
from .process import RunError, median
from .runner import Bench, bodies, post, start
from .shippers import Shipper, Shipq
from .sinks import Http, Kafka, Tally, tally
from .workload import Generator, repeat

SETTLE_SECONDS = 3
WATCHED_FILES, ACTIVE_FILES = 10_000, 100
KILLS, KILL_RECORDS = 10, 300_000


@dataclass(frozen=True)
class Finding:
    title: str
    result: str
    target: str
    met: bool
    peers: str = ""
    broken: bool = False
    """shipq failed, or lost or doubled a record: worse than a missed target."""

    @classmethod
    def failure(cls, title: str, error: RunError) -> Self:
        print(f"{title}: FAILED: {error}", file=sys.stderr)
        return cls(title, f"failed: {str(error).splitlines()[0]}", "a result", False, broken=True)


def for_peers(bench: Bench, measure: Callable[[Shipper], str]) -> str:
    """What `measure` says of each peer that can do job B."""
    results = []
    for peer in bench.shippers(BY_NAME["B"])[1:]:
        try:
            results.append(f"{peer.name} {measure(peer)}")
        except RunError as error:
            results.append(f"{peer.name} {str(error).splitlines()[0]}")
    return "; ".join(results)


def append(path: Path, text: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


def ticks(every: float, count: int) -> Iterator[int]:
    """Counts at a steady pace, however long the caller takes over each step."""
    began = time.monotonic()
    for tick in range(count):
        yield tick
        time.sleep(max(0, began + (tick + 1) * every - time.monotonic()))


@dataclass(frozen=True)
class Idling:
    megabytes: float
    cpu_ms_a_minute: float
    written_bytes: int

    def __str__(self) -> str:
        return f"{self.megabytes:.0f} MB, {self.cpu_ms_a_minute:.0f} ms a minute, {self.written_bytes} bytes written"


def idle(bench: Bench) -> Iterator[Finding]:
    def measure(shipper: Shipper) -> Idling:
        with bench.setup(BY_NAME["B"], "app.log") as setup:
            setup.source.touch()
            with start(shipper.command(setup), setup) as process:
                time.sleep(SETTLE_SECONDS)
                cpu, written = process.cpu_seconds(), process.read("io", "write_bytes")
                time.sleep(bench.window_seconds)
                if process.poll():
                    raise process.failure("exited while idle")
                cpu_ms = (process.cpu_seconds() - cpu) * 60_000 / bench.window_seconds
                return Idling(process.peak_mb, cpu_ms, process.read("io", "write_bytes") - written)

    own = measure(bench.shipq)
    met = own.megabytes < 25 and own.cpu_ms_a_minute < 30 and own.written_bytes == 0
    peers = for_peers(bench, lambda peer: str(measure(peer)))
    yield Finding("Idle", str(own), "under 25 MB and 30 ms; no writes", met, peers)


def memory(bench: Bench) -> Iterator[Finding]:
    """Every job, once at the usual size and once at ten times that."""
    for shape in dict.fromkeys(job.shape for job in JOBS):
        small = bench.input(shape)
        large = repeat(small, shape, bench.folder / "large.log", 10)
        for job in (job for job in JOBS if job.shape == shape):
            usual, tenfold = (bench.run(bench.shipq, job, source) for source in (small, large))
            cost = (tenfold.cpu_seconds / large.megabytes) / (usual.cpu_seconds / small.megabytes)
            result = (
                f"{tenfold.peak_mb:.0f} MB on {large.megabytes:,.0f} MB of input, {usual.peak_mb:.0f} MB on a tenth"
            )
            target = f"{job.memory_mb} MB; 1.5x" if job.memory_mb else "1.5x"
            met = cost <= 1.5 and tenfold.peak_mb <= (job.memory_mb or tenfold.peak_mb)
            yield Finding(f"Job {job.name} at ten times the size", f"{result}; {cost:.2f}x the CPU per MB", target, met)
        large.path.unlink()


def cores(bench: Bench) -> Iterator[Finding]:
    if len(os.sched_getaffinity(0)) < 2:
        raise RunError("this machine has only one core")
    for job in (BY_NAME["B"], BY_NAME["F"]):
        runs = [bench.run(bench.shipq, job, bench.input("json"), count) for count in (1, 2) * bench.runs]
        one, two = (median(runs[turn::2]).wall_seconds for turn in (0, 1))
        result = f"{one / two:.2f}x as fast ({one:.2f} s on one, {two:.2f} s on two)"
        yield Finding(f"Two cores, job {job.name}", result, "1.6x by the clock", one / two >= 1.6)


def files(bench: Bench) -> Iterator[Finding]:
    generator, numbers = Generator(bench.seed), itertools.count()
    with bench.setup(BY_NAME["B"], "*.log") as setup:
        paths = [setup.source.with_name(f"{number}.log") for number in range(WATCHED_FILES)]
        for path in paths:
            append(path, generator.json(next(numbers)) + "\n")
        with start(replace(bench.shipq, interval="5s").command(setup), setup) as process:
            process.expect(WATCHED_FILES, setup.sink.count)
            cpu, began = process.cpu_seconds(), time.monotonic()
            for tick in ticks(1 / ACTIVE_FILES, round(bench.window_seconds * ACTIVE_FILES)):
                append(paths[tick % ACTIVE_FILES], generator.json(next(numbers)) + "\n")
            percent = 100 * (process.cpu_seconds() - cpu) / (time.monotonic() - began)
            records = next(numbers)
            process.expect(records, setup.sink.count)
            peak = process.end().peak_mb
        setup.sink.verify(records)
    title = f"{WATCHED_FILES:,} watched files, {ACTIVE_FILES} with a line a second"
    yield Finding(title, f"{percent:.1f}% of a core, {peak:.0f} MB", "under 5% and 80 MB", percent < 5 and peak < 80)


def latency(bench: Bench) -> Iterator[Finding]:
    """At 1,000 lines a second. The first seconds, in which the clients connect, don't count."""
    warm_up = SETTLE_SECONDS * 1000
    records = warm_up + round(bench.window_seconds * 1000)

    def write(path: Path) -> None:
        for seq in ticks(0.001, records):
            append(path, f'{{"seq":{seq},"written_ns":{time.monotonic_ns()}}}\n')

    with bench.setup(BY_NAME["E"], "app.log") as setup:
        assert isinstance(setup.sink, Kafka)
        setup.source.touch()
        with start(replace(bench.shipq, interval="50ms").command(setup), setup), ThreadPoolExecutor(1) as writer:
            writer.submit(write, setup.source)
            arrivals = [(time.monotonic_ns(), value) for value in setup.sink.values(records)]
        setup.sink.verify(records)
    delays = sorted(
        (now - int(re.findall(rb'"written_ns":(\d+)', value)[0])) / 1e6 for now, value in arrivals[warm_up:]
    )
    median, p99 = delays[len(delays) // 2], delays[len(delays) * 99 // 100]
    result = f"median {median:.0f} ms, p99 {p99:.0f} ms"
    yield Finding("Write to Kafka arrival, `interval: 50ms`", result, "p99 under 250 ms", p99 < 250)


def backlog(bench: Bench) -> Iterator[Finding]:
    """Fills the queue while the destination refuses, kills the daemon, and times the next start."""
    shipq = replace(bench.shipq, queue_size=f"{2 * bench.backlog_gb + 1} GB")
    body = next(bodies(bench.input("json").path))
    with bench.setup(BY_NAME["H"], "unused") as setup:
        sink = setup.sink
        assert isinstance(sink, Http)
        sink.status = 503
        with start(shipq.command(setup), setup) as process:
            post(process, setup.port, "/", itertools.repeat(body, 1 + int(bench.backlog_gb * 1e9 / len(body))))
        # Lets the server finish with what the dead daemon had sent.
        time.sleep(1)
        sink.status = 200
        with start(shipq.command(setup), setup) as process:
            process.expect(1, lambda: len(sink.bodies), every=0.002)
            seconds = time.monotonic() - process.started
        if sink.count() == 0:
            raise RunError("the first request held no record")
    title = f"Start with a {bench.backlog_gb:g} GB backlog"
    yield Finding(title, f"delivering after {seconds:.2f} s", "within 1 s", seconds <= 1)


def kills(bench: Bench) -> Iterator[Finding]:
    generator = Generator(bench.seed)
    lines = [generator.json(seq) + "\n" for seq in range(min(KILL_RECORDS, bench.records))]
    steps = 20
    cuts = (step * len(lines) // (KILLS * steps) for step in range(KILLS * steps + 1))
    parts = ["".join(lines[first:end]) for first, end in itertools.pairwise(cuts)]

    def measure(shipper: Shipper) -> Tally:
        if isinstance(shipper, Shipq):
            # As often as the peers flush, so that the kills meet deliveries.
            shipper = replace(shipper, interval="200ms")
        pace, remaining = random.Random(bench.seed), iter(parts)
        with bench.setup(BY_NAME["B"], "app.log") as setup:
            setup.source.touch()
            for _ in range(KILLS):
                with start(shipper.command(setup), setup) as process:
                    for _ in ticks(pace.uniform(0.5, 2) / steps, steps):
                        append(setup.source, next(remaining))
                    process.end(signal.SIGKILL)
            with start(shipper.command(setup), setup) as process:
                # No count tells when a shipper that doubles or loses is done, so wait until it goes quiet.
                process.reaches(1 << 62, setup.sink.count, patience=2 * SETTLE_SECONDS)
                process.end()
            return tally(setup.sink.numbers(), len(lines))

    def describe(found: Tally) -> str:
        return f"{found.lost:,} lost, {found.doubled:,} doubled"

    own, peers = measure(bench.shipq), for_peers(bench, lambda peer: describe(measure(peer)))
    exact = own == Tally(0, 0)
    yield Finding(f"{KILLS} SIGKILLs in {len(lines):,} lines", describe(own), "0 and 0", exact, peers, broken=not exact)


CHECKS = {check.__name__: check for check in (idle, memory, cores, files, latency, backlog, kills)}
