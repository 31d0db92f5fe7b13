"""Looks for cliffs: unusual records, a trickle spread thin, and a flood of dead letters."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import unusual, workload
from .checks import SETTLE_SECONDS, Finding, append, ticks
from .feeds import joined, lines_of
from .jobs import BY_NAME
from .process import RunError
from .runner import Bench, run_once, start
from .shippers import Options, Setup
from .sinks import Lines

SHAPE_MEGABYTES = 20
LINES_A_SECOND, STEADY_SECONDS = 1000, 5
# Tasks, and the files and destinations of each.
LAYOUTS = {"one file": (1, 1, 1), "1,000 files": (1, 1000, 1), "5 destinations": (1, 1, 5), "50 tasks": (50, 1, 1)}


def shapes(bench: Bench) -> Iterator[Finding]:
    """Jobs B and F on each shape, beside the same amount of the usual JSON."""
    path, jobs = bench.folder / "shape.log", (BY_NAME["B"], BY_NAME["F"])

    def measure(source: workload.Input) -> list[tuple[float, float]]:
        usages = (bench.median_run(bench.shipq, job, source) for job in jobs)
        return [(source.megabytes / usage.cpu_seconds, usage.peak_mb) for usage in usages]

    usual = measure(bench.lines(workload.Generator.json, SHAPE_MEGABYTES * 3000))
    for shape in unusual.SHAPES:
        found = measure(unusual.generate(path, shape, SHAPE_MEGABYTES, bench.seed))
        for job, (speed, peak), (usual_speed, _) in zip(jobs, found, usual, strict=True):
            result = f"{speed:.0f} MB per CPU-second, {speed / usual_speed:.2f}x the usual JSON; {peak:.0f} MB"
            met = speed >= usual_speed / 4 and peak <= (job.memory_mb or 0)
            yield Finding(f"{shape}, job {job.name}", result, f"0.25x; {job.memory_mb} MB", met)


def steady(bench: Bench) -> Iterator[Finding]:
    """Every destination sends once a second."""
    generator = workload.Generator(bench.seed)
    lines = [generator.json(seq) + "\n" for seq in range(LINES_A_SECOND * STEADY_SECONDS)]
    for layout, (tasks, files, destinations) in LAYOUTS.items():
        with bench.setup(BY_NAME["B"], "unused") as setup:
            command, paths, sinks = lay_out(bench, setup, tasks, files, destinations)
            with start(command, setup) as process:
                time.sleep(SETTLE_SECONDS)
                cpu, written, began = process.cpu_seconds(), process.read("io", "write_bytes"), time.monotonic()
                for seq in ticks(1 / LINES_A_SECOND, len(lines)):
                    append(paths[seq % len(paths)], lines[seq])
                seconds = time.monotonic() - began
                percent = 100 * (process.cpu_seconds() - cpu) / seconds
                rate = (process.read("io", "write_bytes") - written) / 1e6 / seconds
                for sink in sinks:
                    process.expect(len(lines), sink.count)
                peak = process.end().peak_mb
            for sink in sinks:
                sink.verify(len(lines))
        most = 5 if tasks == 1 else 25
        result = f"{percent:.1f}% of a core, {peak:.0f} MB, {rate:.1f} MB written a second"
        yield Finding(f"{LINES_A_SECOND:,} lines a second, {layout}", result, f"under {most}%", percent < most)


def layouts(bench: Bench) -> Iterator[Finding]:
    """A backlog in each layout. The first is job B, and the cost is for each record that is delivered."""
    lines, costs = lines_of(bench.lines(workload.Generator.json, 1 + bench.records // 4)), []
    for layout, shape in LAYOUTS.items():
        with bench.setup(BY_NAME["B"], "unused") as setup:
            command, paths, sinks = lay_out(bench, setup, *shape)
            for number, path in enumerate(paths):
                path.write_bytes(joined(lines[number :: len(paths)]))
            usage = run_once(command, setup)
            for sink in sinks:
                sink.verify(len(lines))
        costs.append(usage.cpu_seconds / len(sinks))
        result = f"{costs[0] / costs[-1]:.2f}x the speed of one file; {usage.peak_mb:.0f} MB"
        yield Finding(f"A backlog, {layout}", result, "0.25x", costs[-1] <= 4 * costs[0])


def lay_out(
    bench: Bench, setup: Setup, tasks: int, files: int, outputs: int
) -> tuple[list[str], list[Path], list[Lines]]:
    """Tasks that each read their own files, and all write to every sink: the command, the files and the sinks."""
    paths = [setup.source.with_name(f"{task}-{file}.log") for task in range(tasks) for file in range(files)]
    sinks = [Lines(setup.state.with_name(f"out-{number}")) for number in range(outputs)]
    for path in paths:
        path.touch()
    for sink in sinks:
        sink.folder.mkdir()
    destinations = {
        sink.folder.name: bench.shipq.destination(replace(setup, sink=sink)) | {"batch": {"interval": "1s"}}
        for sink in sinks
    }
    config: Options = {
        f"task-{task}": {
            "sources": {"in": bench.shipq.source(replace(setup, source=setup.source.with_name(f"{task}-*.log")))},
            "processors": bench.shipq.processors(setup.job),
            "destinations": destinations,
        }
        for task in range(tasks)
    }
    return bench.shipq.daemon(setup, config), paths, sinks


def dead_letters(bench: Bench) -> Iterator[Finding]:
    """A wrong parser refuses every record of job B. Then it is put right, and they are replayed."""
    source, job = bench.input("json"), BY_NAME["B"]

    def ship(setup: Setup, parser: Options) -> float:
        task = bench.shipq.task(setup) | {"processors": [parser | {"on_error": "dead_letter"}]}
        return run_once(bench.shipq.daemon(setup, {"bench": task}), setup).cpu_seconds

    def refuse_and_replay() -> tuple[float, float]:
        with bench.setup(job, source.path) as setup:
            refusing = ship(setup, {"type": "preset", "name": "nginx"})
            replay = bench.shipq.qctl(setup, "dlq", "replay", "--json")
            printed = subprocess.run(replay, capture_output=True, text=True, check=False)
            if printed.returncode != 0 or json.loads(printed.stdout)["replayed"] != source.records:
                raise RunError(f"not every record was replayed: {printed.stdout}{printed.stderr}")
            replaying = ship(setup, {"type": "json"})
            setup.sink.verify(source.records)
        return refusing, replaying

    usual = bench.median_run(bench.shipq, job, source).cpu_seconds
    runs = [refuse_and_replay() for _ in range(bench.runs)]
    refused, replayed = (usual / statistics.median(column) for column in zip(*runs, strict=True))
    result = f"in at {refused:.2f}x the speed of delivery, replayed at {replayed:.2f}x"
    yield Finding(f"{source.records:,} dead letters", result, "in at 0.5x", refused >= 0.5)


BREADTH_CHECKS = {"shapes": shapes, "steady": steady, "layouts": layouts, "dead-letters": dead_letters}
