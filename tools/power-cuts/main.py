#!/usr/bin/env python3
"""Shows that shipq has the syncs that a power cut calls for, and that leaving out any one of them is caught.

The queue's are checked on its fake file system, by a test that this runs first. For those of staging and the local
destinations, the real program is stopped at every sync and its files are copied. Each copy then loses all that was
not yet synced, or any one thing, and the program runs again on what is left.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bucket import Bucket, Objects
from disk import Camera, Change, Disk, Image, Snapshot, restore
from jobs import Job, Site, jobs

ROOT = Path(__file__).resolve().parents[2]
QUEUE = "the queue"
SQLITE = "SQLite"


class Moment(NamedTuple):
    """Just before a sync, or the end of the run."""

    #: The line that syncs.
    line: str
    inode: int | None
    files: Snapshot
    objects: Objects


class Trial:
    """One job, recorded."""

    def __init__(self, site: Site, job: Job) -> None:
        self.site, self.job = site, job
        self.verdicts: dict[int, str | None] = {}
        shutil.rmtree(site.disk, ignore_errors=True)
        site.disk.mkdir()
        site.bucket.objects = {}
        (site.home / "in.log").write_text(job.input)
        camera = Camera(site.disk)
        if job.before:
            next(moment for moment in self.record(job.before, camera) if "staging.rs" in moment.line)
        self.start = camera.snapshot()
        self.moments = list(self.record(job.destinations, camera))
        camera.close()

    def spawn(self, destinations: str, **variables: str) -> subprocess.Popen[bytes]:
        home = self.site.home
        (home / "shipq.yaml").write_text(self.job.config(destinations))
        aws = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
        env = aws | variables | {"LD_PRELOAD": str(home / "stop_at_sync.so")}
        run: list[str | Path] = [self.site.programs / "shipq", "run", "-c", "shipq.yaml", "--once", "--patience", "5s"]
        with (home / "log").open("w") as log:
            return subprocess.Popen(run, cwd=home, env=env, stdout=subprocess.DEVNULL, stderr=log)

    def record(self, destinations: str, camera: Camera) -> Iterator[Moment]:
        process = self.spawn(destinations, STOP_AT_SYNC="1", SHIPQ_LOG="trace")
        try:
            while os.WIFSTOPPED(status := os.waitpid(process.pid, os.WUNTRACED)[1]):
                log = (self.site.home / "log").read_text()
                path = Path(re.findall("^stopped at (.*)", log, re.MULTILINE)[-1])
                if path.is_relative_to(self.site.disk):
                    line = self.line_of(path, log)
                    yield Moment(line, path.stat().st_ino, camera.snapshot(), dict(self.site.bucket.objects))
                process.send_signal(signal.SIGCONT)
        finally:
            process.kill()
            process.wait()
        if status:
            sys.exit(f"{self.job.name} fails with no power cut:\n{(self.site.home / 'log').read_text()}")
        yield Moment("", None, camera.snapshot(), dict(self.site.bucket.objects))

    def line_of(self, path: Path, log: str) -> str:
        """The line that has logged this sync."""
        since_last = log.split(f"\nstopped at {path}\n")[-2]
        if found := re.search(rf"(src/\S+:\d+):\d+ syncs {re.escape(str(path))}/?$", since_last, re.MULTILINE):
            return found[1]
        return SQLITE if path.is_relative_to(self.site.disk / "w") else QUEUE

    def is_queues(self, path: Path) -> bool:
        data = self.site.disk / "data"
        return path.is_relative_to(data) and not path.is_relative_to(data / "work")

    def cuts(self, left_out: str | None) -> Iterator[tuple[str, Image, Objects]]:
        """What power cuts can leave. The queue loses nothing but its latest transaction, so it is as far ahead of
        the other files as it can be."""
        disk, earlier = Disk(self.start), self.start
        for moment in self.moments:
            nodes = disk.named | moment.files
            changes = [change for change in disk.unsynced(moment.files) if not self.is_queues(nodes[change.inode].path)]
            losses = {f"the {change.of} of {nodes[change.inode].path}": {change} for change in changes}
            for what, lost in ({"all": set[Change](changes)} | losses if changes else {}).items():
                image = disk.after_cut(self.site.disk, moment.files, lost)
                yield what, image, moment.objects
                if moment.line == QUEUE:
                    queue = {
                        node.path: (node.kind, node.data) for node in earlier.values() if self.is_queues(node.path)
                    }
                    rest = {path: content for path, content in image.items() if not self.is_queues(path)}
                    yield what, rest | queue, moment.objects
            if moment.inode is not None and moment.line != left_out:
                disk.sync(moment.inode, moment.files)
            earlier = moment.files

    def first_fault(self, left_out: str | None) -> str | None:
        for what, image, objects in self.cuts(left_out):
            key = hash((frozenset(image.items()), frozenset(objects)))
            if key not in self.verdicts:
                self.verdicts[key] = self.fault_after(image, objects)
            if fault := self.verdicts[key]:
                return f"{self.job.name}, losing {what}: {fault}".replace(f"{self.site.disk}/", "")
        return None

    def fault_after(self, image: Image, objects: Objects) -> str | None:
        restore(self.site.disk, image)
        self.site.bucket.objects = dict(objects)
        seen = {path: path.read_bytes() for path in self.site.published()}
        if any(path.suffix == ".done" and path.with_suffix("") not in seen for path in seen):
            return "a marker is there without its file"
        if self.spawn(self.job.afterwards or self.job.destinations).wait():
            return (self.site.home / "log").read_text().splitlines()[-1]
        if any(not path.exists() or path.read_bytes() != data for path, data in seen.items()):
            return "a file that a reader could see is taken back"
        return self.job.fault(self.site)


def syncing_lines() -> list[str]:
    """Those that call `sync` or `sync_all` of `store::local`."""
    lines = []
    for path in sorted((ROOT / "src").rglob("*.rs")):
        source = re.sub(r"(?s)(?<=#\[track_caller\]).*?\n}", lambda body: "\n" * body[0].count("\n"), path.read_text())
        name = path.relative_to(ROOT)
        if re.search(r"\.sync_(all|data)\(|\bf(data)?sync\(", source):
            sys.exit(f"{name} must sync through store::local")
        calls = enumerate(source.splitlines(), 1)
        lines += [f"{name}:{number}" for number, code in calls if re.search(r"(?<![.\w])sync(_all)?\(", code)]
    return lines


def check_queue() -> None:
    """Naming the end-to-end tests has the programs built too."""
    test = ["cargo", "test", "--test", "storage", "--test", "e2e", "--", "skipping_any_sync", "--show-output"]
    ran = subprocess.run(test, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=False)
    caught = re.findall("^  without .*", ran.stdout, re.MULTILINE)
    if ran.returncode or not caught:
        sys.exit(f"the queue's test fails:\n{ran.stdout}")
    print("the queue:", *caught, sep="\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, help="use the shipq and qctl in this folder, and don't test the queue")
    programs = parser.parse_args().programs
    if programs is None:
        check_queue()
        programs = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"

    unproven = dict.fromkeys([*syncing_lines(), SQLITE])
    with tempfile.TemporaryDirectory() as home:
        site = Site(Path(home).resolve(), programs.resolve(), Bucket())
        source = Path(__file__).with_name("stop_at_sync.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", site.home / "stop_at_sync.so", source], check=True)
        for job in jobs(site.bucket):
            trial = Trial(site, job)
            if fault := trial.first_fault(None):
                sys.exit(f"with every sync in place: {fault}")
            print(f"{job.name}: {len(trial.verdicts)} power cuts do no harm", flush=True)
            for line in [line for line in unproven if any(moment.line == line for moment in trial.moments)]:
                if fault := trial.first_fault(line):
                    print(f"  without {line}: {fault:.220}", flush=True)
                    del unproven[line]
    for line in unproven:
        print(f"without {line}: NOT NOTICED")
    return 1 if unproven else 0


if __name__ == "__main__":
    sys.exit(main())
