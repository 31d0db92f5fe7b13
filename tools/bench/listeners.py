"""The listening sources: syslog over TCP beside rsyslog, and HTTP clients that share their syncs."""

import itertools
import re
import socket
import statistics
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial

from .checks import Finding
from .feeds import SYSLOG_HEADER
from .jobs import BY_NAME
from .peers import Rsyslog
from .process import RunError, free_port
from .runner import Bench, bodies, post, start, wait_listening
from .shippers import Options, Setup

CLIENTS, REQUESTS, LINES_A_REQUEST = 64, 5000, 5


def shipq_command(bench: Bench, setup: Setup, source: Options, **top_level: object) -> list[str]:
    # Nothing tells a listener that the input has ended, so the last batch must not wait for minutes.
    task = bench.shipq.task(setup, batch={"interval": "1s"}) | {"sources": {"in": source}}
    return bench.shipq.daemon(setup, {"bench": task}, **top_level)


def rsyslog_command(rsyslog: Rsyslog, setup: Setup) -> list[str]:
    config = rf"""
        global(workDirectory="{setup.state}" localHostname="localhost" net.enableDNS="off" maxMessageSize="64k"
            parser.escapeControlCharactersOnReceive="off" abortOnUncleanConfig="on")
        module(load="imptcp")
        template(name="layout" type="string" string="%msg%\n")
        ruleset(name="ship" queue.type="Disk" queue.filename="queue" queue.size="10000000" queue.maxFileSize="64m"
                queue.dequeueBatchSize="1024" queue.checkpointInterval="1000") {{
            action(type="omfile" file="{setup.out_file}" ioBufferSize="256k" template="layout")
        }}
        input(type="imptcp" address="127.0.0.1" port="{setup.port}" ruleset="ship")
        action(type="omfile" file="{setup.state}/own.log")
    """
    return [*rsyslog.LAUNCHER, "-n", "-iNONE", "-M", f"{rsyslog.modules}/", "-f", setup.write("rsyslog.conf", config)]


def syslog(bench: Bench) -> Iterator[Finding]:
    """Both parse the RFC 5424 header of each message and write its text to a file."""
    source = bench.input("json")
    megabytes = source.megabytes + source.records * len(SYSLOG_HEADER) / 1e6

    def speed(command: Callable[[Setup], list[str]]) -> float:
        with bench.setup(BY_NAME["A"], "unused") as setup, start(command(setup), setup) as process:
            wait_listening(process, setup.port)
            with socket.create_connection(("127.0.0.1", setup.port)) as connection:
                for body in bodies(source.path):
                    connection.sendall(b"".join(SYSLOG_HEADER + line for line in body.splitlines(keepends=True)))
            process.expect(source.records, setup.sink.count)
            usage = process.end()
            setup.sink.verify(source.records)
        return megabytes / usage.cpu_seconds

    def own_command(setup: Setup) -> list[str]:
        return shipq_command(bench, setup, {"type": "syslog", "listen": f"tcp://127.0.0.1:{setup.port}"})

    commands: list[Callable[[Setup], list[str]]] = [own_command, partial(rsyslog_command, Rsyslog())]
    own, peer = (statistics.median(speed(command) for _ in range(bench.runs)) for command in commands)
    result = f"{own:.0f} MB per CPU-second, {own / peer:.1f}x rsyslog"
    yield Finding("Syslog over TCP to a file", result, "3x rsyslog", own >= 3 * peer, f"rsyslog {peer:.0f}")


def syncs(bench: Bench) -> Iterator[Finding]:
    """Each client waits for its reply, and so for a sync, before it sends again."""
    with bench.input("json").path.open("rb") as file:
        lines = list(itertools.islice(file, REQUESTS * LINES_A_REQUEST))
    requests = [b"".join(lines[first : first + LINES_A_REQUEST]) for first in range(0, len(lines), LINES_A_REQUEST)]

    def measure(clients: int) -> tuple[float, float]:
        metrics = f"127.0.0.1:{free_port()}"
        with bench.setup(BY_NAME["A"], "unused") as setup:
            command = shipq_command(bench, setup, {"type": "http", "listen": setup.port}, metrics={"listen": metrics})
            with start(command, setup) as process:
                began = time.monotonic()
                post(process, setup.port, "/", requests, clients)
                seconds = time.monotonic() - began
                with urllib.request.urlopen(f"http://{metrics}/metrics") as page:
                    found = re.search(rb"^shipq_queue_sync_seconds_count\S* (\d+)", page.read(), re.MULTILINE)
                process.expect(len(lines), setup.sink.count)
            setup.sink.verify(len(lines))
        if not found:
            raise RunError("the metrics have no count of syncs")
        return len(requests) / int(found[1]), len(requests) / seconds

    (_, alone), (shared, together) = measure(1), measure(CLIENTS)
    result = f"{shared:.1f} requests a sync; {together:,.0f} a second, where one client makes {alone:,.0f}"
    yield Finding(f"{CLIENTS} HTTP clients", result, "2 or more requests a sync", shared >= 2)


LISTENER_CHECKS = {check.__name__: check for check in (syslog, syncs)}
