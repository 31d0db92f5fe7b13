"""Every qctl verb, on one queue that goes through them all."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from .checks import Finding
from .jobs import BY_NAME
from .process import Process, RunError
from .runner import Bench, bodies, run_once, start
from .shippers import Options, Setup, Shipq
from .sinks import Http, Lines

QUICK_MS = 100
SLOWEST = 0.1


@dataclass
class Operator:
    bench: Bench
    setup: Setup
    usual_seconds: float
    """Of job B on the same records."""
    daemon: Process | None = None

    def verb(self, line: str, shows: str = "", reads_all: bool = False, prints_all: bool = False) -> Finding:
        """`shows` is a pattern for what it prints. The daemon's CPU meanwhile counts too."""
        printed = Lines(self.setup.state.with_name("printed"), re.compile(rb'"seq\\?":(\d+)'))
        printed.folder.mkdir(exist_ok=True)
        out = printed.folder / "out"
        out.unlink(missing_ok=True)
        before = self.daemon_seconds()
        words = line.replace("FILE", str(self.setup.source)).split()
        with start(self.bench.shipq.qctl(self.setup, "--yes", *words), self.setup, out=out) as process:
            if words[0] == "tap":
                self.write_for(process, printed)
            usage = process.succeed()
        seconds = usage.cpu_seconds + self.daemon_seconds() - before
        if prints_all:
            printed.verify(self.bench.records)
        elif not re.search(shows, out.read_text()):
            raise RunError(f"`qctl {line}` printed {out.read_text()[:2000]}")
        result = f"{seconds * 1000:,.0f} ms of CPU, {usage.wall_seconds * 1000:,.0f} ms by the clock"
        title = f"`qctl {line}`{'' if self.daemon else ', with no daemon'}"
        if not (reads_all or prints_all):
            return Finding(title, result, f"{QUICK_MS} ms of CPU", seconds * 1000 <= QUICK_MS)
        ratio = self.usual_seconds / seconds
        return Finding(title, f"{result}; {ratio:.2f}x job B", f"{SLOWEST}x", ratio >= SLOWEST)

    def daemon_seconds(self) -> float:
        return self.daemon.cpu_seconds() if self.daemon else 0

    def write_for(self, tap: Process, printed: Lines) -> None:
        """Writes the input no faster than the tap prints it, since a tap that falls behind misses records."""
        time.sleep(1)
        written = 0
        for body in bodies(self.bench.input("json").path, 8 << 20):
            with self.setup.source.open("ab") as file:
                file.write(body)
            written += body.count(b"\n")
            if written < self.bench.records:
                tap.expect(written, printed.count, every=0.01)

    def command(self, **destinations: Options) -> list[str]:
        task = {"queue": {"retain": "1d"}, "sources": {"in": Shipq.source(self.setup)}, "destinations": destinations}
        return self.bench.shipq.daemon(self.setup, {"bench": task})

    def live(self) -> Iterator[Finding]:
        count = self.bench.records
        for name in ("lake", "down", "picky"):
            self.verb(f"pause -d {name}")
        yield self.verb("pause -d out")
        yield self.verb(f"tap -d out -n {count}", prints_all=True)
        yield self.verb("inspect --json", rf'"lag_records": ?{count}\b')
        yield self.verb("top --interval 100ms", "out +paused")
        yield self.verb("files --json", rf'"offset": ?{self.setup.source.stat().st_size}\b')
        yield self.verb(f"peek {count - 1} --json", rf'seq\\":{count - 1},')
        yield self.verb(f"peek start --json -n {count}", prints_all=True)
        yield self.verb("verify", reads_all=True)
        yield self.verb("resume -d out")
        yield self.verb("flush -d out", reads_all=True)
        self.setup.sink.verify(count)
        for name in ("lake", "picky"):
            self.verb(f"resume -d {name}")
            self.verb(f"flush -d {name}")
        yield self.verb(f"search -d lake --json --where $seq={count - 1}", rf'"seq":{count - 1}\b', reads_all=True)
        yield self.verb("search -d lake --json Zeit", "Zeit", reads_all=True)
        yield self.verb("search -d lake --json", prints_all=True)
        self.verb("pause -d picky")
        yield self.verb("dlq list --json", rf"\b{count}\b", reads_all=True)
        yield self.verb("dlq export", prints_all=True)
        yield self.verb("dlq replay --json", rf'"replayed": ?{count}\b', reads_all=True)
        self.verb("resume -d picky")
        self.verb("flush -d picky")
        yield self.verb("dlq purge --json", rf'"purged": ?{count}\b', reads_all=True)
        self.verb("pause -d lake")
        yield self.verb("rewind -d lake --to start --json", rf"\b{count}\b")
        yield self.verb(f"seek FILE {self.setup.source.stat().st_size}")
        self.verb("resume -d down")


def qctl(bench: Bench) -> Iterator[Finding]:
    """`out` and `lake` take every record, `picky` refuses every one, and `down` never gets a batch through."""
    job = BY_NAME["B"]
    usual = bench.median_run(bench.shipq, job, bench.input("json")).cpu_seconds
    with bench.setup(job, "app.log") as setup, closing(Http()) as server:
        setup.source.touch()
        server.status = 503
        parsed: Options = {"processors": [{"type": "json"}]}
        out, lake = Shipq.destination(setup) | parsed, parsed | {"type": "parquet", "path": "lake"}
        picky = out | {"path": "picky", "processors": [{"type": "preset", "name": "nginx", "on_error": "dead_letter"}]}
        down: Options = {"type": "http", "urls": [server.address]}
        operator = Operator(bench, setup, usual)
        with start(operator.command(out=out, lake=lake, picky=picky, down=down), setup) as daemon:
            daemon.expect(1, (setup.state / "data/admin.sock").exists)
            yield from replace(operator, daemon=daemon).live()
            daemon.expect(1, lambda: "HTTP 503" in daemon.log.read_text())
            daemon.end()
        yield operator.verb("inspect")
        yield operator.verb("restage -d down")
        command = operator.command(renamed=out)
        yield operator.verb("adopt -d out renamed")
        operator.verb("drop -d lake")
        operator.verb("drop -d picky")
        yield operator.verb("drop -d down")
        yield operator.verb("repair", reads_all=True)
        run_once(command, setup)
        setup.sink.verify(bench.records)
