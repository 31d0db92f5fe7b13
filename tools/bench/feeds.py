"""The ways into shipq. Each is given a file of lines, and prepares them for one kind of source."""

import json
import os
import socket
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import confluent_kafka

from .process import Process, start_server
from .runner import bodies, post
from .shippers import Options, Setup
from .sinks import Kafka
from .workload import FIRST_SECOND, Input

SYSLOG_HEADER = b"<134>1 2027-01-01T00:00:00.123Z web-1 shop 4242 - - "


@dataclass(frozen=True)
class Feed:
    source: Callable[[Setup], Options]
    send: Callable[[Process, Setup], None] | None = None
    """For a source that listens. The others run under `--once`."""


Feeder = Callable[[Input, Path], Feed]
"""Takes the lines and an empty folder."""


def lines_of(source: Input) -> list[bytes]:
    return source.path.read_bytes().splitlines()


def joined(lines: Iterable[bytes]) -> bytes:
    return b"".join(line + b"\n" for line in lines)


def files(convert: Callable[[bytes], bytes] = bytes, count: int = 1, **options: object) -> Feeder:
    def prepare(source: Input, folder: Path) -> Feed:
        lines = lines_of(source)
        for number in range(count):
            (folder / f"{number}.log").write_bytes(convert(joined(lines[number::count])))
        return Feed(lambda _: {"type": "file", "paths": [f"{folder}/*.log"], **options})

    return prepare


def docker(source: Input, folder: Path) -> Feed:
    """A stopped engine's data folder."""
    name = "c0ffee00" * 8
    home = folder / "containers" / name
    home.mkdir(parents=True)
    config = {"ID": name, "Name": "/web", "Config": {"Image": "shop", "Labels": {}, "Env": []}}
    (home / "config.v2.json").write_text(json.dumps(config))
    entry = '{"log":%s,"stream":"stdout","time":"2027-01-01T00:00:00.123456789Z"}\n'
    with source.path.open(encoding="utf-8") as lines, (home / f"{name}-json.log").open("w", encoding="utf-8") as log:
        log.writelines(entry % json.dumps(line, ensure_ascii=False) for line in lines)
    return Feed(lambda _: {"type": "container", "docker": {"data_root": str(folder), "socket": f"{folder}/none"}})


def journal(source: Input, folder: Path) -> Feed:
    """The CPU of the journalctl that shipq starts is counted too."""
    entry = b"__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=" + b"1" * 32 + b"\nMESSAGE=%s\n"
    entry += b"PRIORITY=6\nSYSLOG_IDENTIFIER=shop\n_PID=4242\n_UID=1000\n_HOSTNAME=web-1\n_SYSTEMD_UNIT=shop.service\n"
    export = joined(entry % (FIRST_SECOND * 10**6 + seq, seq + 1, line) for seq, line in enumerate(lines_of(source)))
    writer = ["systemd-journal-remote", "--split-mode=none", "-o", f"{folder}/app.journal", "-"]
    programs = start_server("journal")["JOURNAL_PROGRAMS"]
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"
    subprocess.run(writer, input=export, capture_output=True, check=True)
    return Feed(lambda _: {"type": "journal", "local": False, "paths": [str(folder)], "start_at": "beginning"})


def kafka(codec: str = "none", from_shipq: bool = False) -> Feeder:
    def prepare(source: Input, _: Path) -> Feed:
        topic = Kafka()
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": topic.address, "compression.type": codec, "queue.buffering.max.messages": 0}
        )
        for seq, line in enumerate(lines_of(source)):
            producer.produce(topic.topic, line, headers={"shipq-id": f"{1:016x}-{seq}"} if from_shipq else None)
        producer.flush()
        options = {"type": "kafka", "brokers": [topic.address], "topics": [topic.topic]}
        return Feed(lambda setup: {**options, "group": setup.state.parent.name})

    return prepare


def http(encode: Callable[[bytes], bytes], content_type: str, path: str = "/", encoding: str = "identity") -> Feeder:
    headers = {"Content-Type": content_type, "Content-Encoding": encoding}

    def prepare(source: Input, _: Path) -> Feed:
        requests = [encode(body) for body in bodies(source.path)]
        return Feed(
            lambda setup: {"type": "http", "listen": setup.port},
            lambda process, setup: post(process, setup.port, path, requests, headers=headers),
        )

    return prepare


def json_array(body: bytes) -> bytes:
    return b"[%s]" % b",".join(body.splitlines())


def otlp_json(body: bytes) -> bytes:
    common = {"timeUnixNano": str(FIRST_SECOND * 10**9), "severityText": "INFO"}
    records = [{**common, "body": {"stringValue": line.decode()}} for line in body.splitlines()]
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return json.dumps({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}).encode()


def otlp_protobuf(body: bytes) -> bytes:
    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def field(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2]) + varint(len(value)) + value

    common = b"\x09" + (FIRST_SECOND * 10**9).to_bytes(8, "little") + field(3, b"INFO")
    records = b"".join(field(2, common + field(5, field(1, line))) for line in body.splitlines())
    resource = field(1, field(1, b"service.name") + field(2, field(1, b"shop")))
    return field(1, field(1, resource) + field(2, records))


def syslog_udp(source: Input, _: Path) -> Feed:
    """In bursts that fit the socket's buffer, each sent once the last has been read."""
    lines = lines_of(source)

    def send(process: Process, setup: Setup) -> None:
        def is_drained() -> bool:
            return f":{setup.port:04X} 00000000:0000 07 00000000:00000000" in Path("/proc/net/udp").read_text()

        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for seq, line in enumerate(lines):
                if seq % 100 == 0:
                    process.expect(1, is_drained, every=0.0005)
                sender.sendto(SYSLOG_HEADER + line, ("127.0.0.1", setup.port))

    return Feed(lambda setup: {"type": "syslog", "listen": f"udp://127.0.0.1:{setup.port}"}, send)
