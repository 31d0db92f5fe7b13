"""What HTTP and bulk delivery cost, beside job E on the same input."""

from collections.abc import Iterator

from .checks import Finding
from .jobs import BY_NAME
from .paths import BULK, HTTP, Case, measure
from .runner import Bench

MEMORY_MB = 64


def posting(bench: Bench) -> Iterator[Finding]:
    source = bench.input("json")
    kafka = source.megabytes / bench.median_run(bench.shipq, BY_NAME["E"], source).cpu_seconds
    for case in (Case("HTTP", output=HTTP), Case("Bulk", output=BULK)):
        usage = measure(bench, case, source, bench.runs)
        speed, peak_mb = source.megabytes / usage.cpu_seconds, usage.peak_mb
        result = f"{speed:.0f} MB per CPU-second, {speed / kafka:.2f}x job E; {peak_mb:.0f} MB"
        met = speed >= kafka and peak_mb <= MEMORY_MB
        yield Finding(f"{case.title} delivery", result, f"1x job E, {MEMORY_MB} MB", met)
