"""Running a program and measuring what it uses."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

SERVERS = str(Path(__file__).resolve().parents[1] / "servers.sh")
POLL_SECONDS = 0.005


class RunError(Exception):
    """A run that doesn't count."""


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    wall_seconds: float
    peak_mb: float


def median(runs: Sequence[Usage]) -> Usage:
    """Of each figure."""
    return Usage(*(sorted(column)[len(runs) // 2] for column in zip(*map(astuple, runs), strict=True)))


class Process:
    """A child that is killed on leaving the `with` block, if it still runs."""

    def __init__(self, command: Sequence[str], log: Path, cores: int | None = None, out: Path | None = None) -> None:
        """Standard output goes to `out`, or else to the log."""
        self.log = log
        self.peak_mb = 0.0
        self.usage: Usage | None = None
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(allowed)[:cores])
        try:
            with log.open("ab") as errors, (out or log).open("ab") as output:
                self.started = time.monotonic()
                self.child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        finally:
            os.sched_setaffinity(0, allowed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end(signal.SIGKILL)

    def poll(self) -> Usage | None:
        """What it used in all, once it has exited."""
        if self.usage is None:
            # wait4's own peak would include this driver's memory, which the child has until it execs.
            self.peak_mb = max(self.peak_mb, self.read("status", "VmHWM") * 1024 / 1e6)
            pid, status, used = os.wait4(self.child.pid, os.WNOHANG)
            if pid:
                self.child.returncode = os.waitstatus_to_exitcode(status)
                self.usage = Usage(used.ru_utime + used.ru_stime, time.monotonic() - self.started, self.peak_mb)
        return self.usage

    def read(self, file: str, key: str) -> int:
        """A number from /proc/PID/FILE, or 0 once the process is gone."""
        with suppress(OSError):
            for line in Path(f"/proc/{self.child.pid}/{file}").read_text().splitlines():
                if line.startswith(f"{key}:"):
                    return int(line.split()[1])
        return 0

    def cpu_seconds(self) -> float:
        """So far, from the process's CPU clock: /proc counts only in ticks of 10 ms."""
        return time.clock_gettime((~self.child.pid << 3) | 2)

    def wait(self) -> Usage:
        while (usage := self.poll()) is None:
            time.sleep(POLL_SECONDS)
        return usage

    def succeed(self) -> Usage:
        usage = self.wait()
        if self.child.returncode != 0:
            raise self.failure(f"exited with status {self.child.returncode}")
        return usage

    def end(self, how: signal.Signals = signal.SIGTERM) -> Usage:
        if self.poll() is None:
            os.kill(self.child.pid, how)
        deadline = time.monotonic() + 60
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return self.usage or self.end(signal.SIGKILL)

    def reaches(self, goal: int, progress: Callable[[], int], patience: float = 60, every: float = 0.05) -> bool:
        """Waits for `progress` to reach `goal`. False if it stands still for `patience` seconds."""
        last, moved = -1, time.monotonic()
        while (now := progress()) < goal:
            if self.poll() is not None:
                raise self.failure(f"exited early with status {self.child.returncode}")
            if now != last:
                last, moved = now, time.monotonic()
            elif time.monotonic() - moved > patience:
                return False
            time.sleep(every)
        return True

    def expect(self, goal: int, progress: Callable[[], int], every: float = 0.05) -> None:
        if not self.reaches(goal, progress, every=every):
            raise self.failure(f"stalled at {progress()} of {goal}")

    def failure(self, what: str) -> RunError:
        return RunError(f"{what}\n{self.log.read_text(errors='replace')[-2000:]}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def start_server(name: str) -> dict[str, str]:
    """The settings that tools/servers.sh prints. It tells the user itself why a server can't be had."""
    started = subprocess.run([SERVERS, "start", name], stdout=subprocess.PIPE, text=True, check=False)
    if started.returncode != 0:
        raise RunError(f"{name} is not available")
    return dict(line.split("=", 1) for line in started.stdout.splitlines())
