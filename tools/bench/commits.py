"""Whether an Iceberg table slows down as commits pile up."""

from collections.abc import Iterator
from pathlib import Path

from .checks import Finding, append
from .jobs import BY_NAME
from .process import RunError
from .runner import Bench, run_once
from .sinks import Tally, tally
from .workload import Generator

EARLY, LATE, TIMED = 100, 2000, 100


def commits(bench: Bench) -> Iterator[Finding]:
    """Every line is a commit. The time of one includes its staging and its share of maintenance."""
    generator, written = Generator(bench.seed), 0
    with bench.setup(BY_NAME["F2"], "app.log") as setup:
        command = bench.shipq.daemon(setup, {"bench": bench.shipq.task(setup, batch={"size": 1})})

        def commit_until(total: int) -> float:
            nonlocal written
            append(setup.source, "".join(generator.json(seq) + "\n" for seq in range(written, total)))
            written = total
            return run_once(command, setup).cpu_seconds

        def after(total: int) -> tuple[float, float]:
            commit_until(total)
            kilobytes = max(Path(setup.sink.address).rglob("*.metadata.json")).stat().st_size / 1000
            return commit_until(total + TIMED) * 1000 / TIMED, kilobytes

        (early_ms, early_kb), (late_ms, late_kb) = after(EARLY), after(LATE)
        if tally(setup.sink.numbers(), written) != Tally(0, 0):
            raise RunError("rows were lost or doubled")
    result = f"{late_ms:.1f} ms of CPU a commit and {late_kb:.0f} kB of metadata"
    result += f"; after {EARLY}, {early_ms:.1f} ms and {early_kb:.0f} kB"
    met = late_ms <= 2 * early_ms and late_kb <= 2 * early_kb
    yield Finding(f"Iceberg after {LATE:,} commits", result, f"within 2x of after {EARLY}", met)
