"""Benchmarks shipq beside DuckDB and rsyslog, and beside Fluent Bit, Vector and vlagent if they are on the PATH.

A run counts only if every record arrives exactly once. The exit status is 1 if one of shipq's does not.
"""

import argparse
import os
import platform
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import chart, checks, report
from .breadth import BREADTH_CHECKS
from .checks import Finding
from .commits import commits
from .containers import cri
from .jobs import BY_NAME, Job
from .listeners import LISTENER_CHECKS
from .paths import PATH_CHECKS
from .peers import DuckDb, installed_peers
from .posting import posting
from .process import SERVERS, RunError, Usage, median
from .report import Row, Speed
from .runner import Bench
from .shippers import Shipper, Shipq
from .verbs import qctl

PROJECT = Path(__file__).resolve().parents[2]
CHECKS = checks.CHECKS | LISTENER_CHECKS | BREADTH_CHECKS | PATH_CHECKS
CHECKS |= {check.__name__: check for check in (cri, posting, commits, qctl)}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench.sh", description=__doc__)
    add, known = parser.add_argument, [*BY_NAME, *CHECKS]
    add("names", nargs="*", metavar="JOB", help=f"any of {', '.join(known)} (default: all)")
    add("--bin", type=Path, metavar="DIR", help="the folder that holds shipq (default: make a release build)")
    add("--records", type=positive, default=1_000_000, help="in each input (default: %(default)s)")
    add("--runs", type=positive, default=3, help="how many runs a median is taken over (default: %(default)s)")
    add("--seed", type=int, default=random.randrange(10**6), help="of the inputs (default: a fresh one)")
    add("--peers", metavar="LIST", help="only these, such as duckdb,rsyslog; or none (default: all that are there)")
    add("--seconds", type=positive, default=60, help="the length of idle, files and latency (default: %(default)s)")
    add("--backlog-gb", type=float, default=10, metavar="GB", help="for backlog (default: %(default)s)")
    add("--log", type=Path, action="append", default=[], metavar="FILE", help="a real log, for sources; repeatable")
    add("--work-dir", type=Path, default=Path("/var/tmp"), metavar="DIR", help="on a real disk (default: %(default)s)")
    add("--chart", type=Path, metavar="FILE", help="the SVG to write (default: target/bench.svg)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no job is called {unknown[0]}; there are {', '.join(known)}")
    if options.bin and not (options.bin / "shipq").is_file():
        parser.error(f"there is no shipq in {options.bin}")
    options.names = options.names or known
    return options


def release_build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    return PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"


def chosen_peers(names: str | None) -> list[Shipper]:
    def plain(name: str) -> str:
        return re.sub("[ _-]", "", name.lower())

    if names == "none":
        return []
    peers = {plain(peer.name): peer for peer in installed_peers()}
    wanted = plain(names).split(",") if names else list(peers)
    if missing := [name for name in wanted if name not in peers]:
        sys.exit(f"{missing[0]} is not among the installed peers: {', '.join(peers)}")
    return [peers[name] for name in wanted]


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A folder for inputs, outputs and this run's own servers."""
    with tempfile.TemporaryDirectory(prefix="shipq-bench-", dir=parent.resolve()) as name:
        os.environ["SHIPQ_TEST_RUN"] = f"{name}/servers"
        try:
            yield Path(name)
        finally:
            subprocess.run([SERVERS, "stop"], check=False)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def measure(bench: Bench, job: Job, shippers: list[Shipper]) -> Row:
    """The programs take turns, so that a slow spell of the machine falls on all of them."""
    row, source = Row(job), bench.input(job.shape)
    runs: dict[str, list[Usage]] = {shipper.name: [] for shipper in shippers}
    for shipper in shippers * bench.runs:
        try:
            if shipper.name in runs:
                runs[shipper.name].append(bench.run(shipper, job, source))
        except RunError as error:
            del runs[shipper.name]
            row.failed.add(shipper.name)
            progress(f"{job.name}, {shipper.name}: FAILED: {error}")
    for name, usages in runs.items():
        usage = median(usages)
        speed = row.speeds[name] = Speed(source.megabytes / usage.cpu_seconds, usage.peak_mb)
        progress(f"{job.name}, {name}: {speed} MB per CPU-second, {usage.peak_mb:.0f} MB")
    return row


def run_jobs(bench: Bench, jobs: list[Job]) -> list[Row]:
    rows = {job.name: measure(bench, job, bench.shippers(job)) for job in jobs}
    duckdb: list[Shipper] = [peer for peer in bench.peers if isinstance(peer, DuckDb)]
    if any(row.job.rival not in row.speeds for row in rows.values()):
        yardstick = (rows.get("F") or measure(bench, BY_NAME["F"], duckdb)).speeds.get(DuckDb.name)
        for row in rows.values():
            if yardstick:
                row.add_stand_in(yardstick)
    return list(rows.values())


def run_checks(bench: Bench, names: list[str]) -> list[Finding]:
    findings = []
    for name in names:
        try:
            for finding in CHECKS[name](bench):
                progress(f"{finding.title}: {finding.result}")
                findings.append(finding)
        except RunError as error:
            findings.append(Finding.failure(name, error))
    return findings


def describe(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    versions = ", ".join(f"{shipper.name} {shipper.version()}" for shipper in (bench.shipq, *bench.peers))
    method = f"{bench.records:,} records from seed {bench.seed}, median of {bench.runs}"
    return f"{machine}, Linux {platform.release()}. {versions}. {method}.\n"


def main() -> int:
    options = arguments()
    shipq = Shipq((options.bin or release_build()).resolve() / "shipq")
    with scratch(options.work_dir) as folder:
        sizes = options.records, options.seed, options.runs, options.seconds, options.backlog_gb
        bench = Bench(shipq, chosen_peers(options.peers), folder, *sizes, options.log)
        rows = run_jobs(bench, [BY_NAME[name] for name in options.names if name in BY_NAME])
        findings = run_checks(bench, [name for name in options.names if name in CHECKS])
        print(describe(bench))
    if rows:
        print(report.speed_table(rows), report.memory_table(rows), sep="\n")
    if findings:
        print(report.findings_table(findings))
    if any(row.speeds for row in rows):
        path = options.chart or PROJECT / "target" / "bench.svg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chart.draw(rows))
        progress(f"the chart is in {path}")
    return any(shipq.name in row.failed for row in rows) or any(finding.broken for finding in findings)


if __name__ == "__main__":
    sys.exit(main())
