"""Where a job's records go, and reading their numbers back from there."""

import gzip
import io
import os
import re
import subprocess
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import confluent_kafka
import confluent_kafka.admin
import duckdb
import pyarrow.fs
import zstandard
from pyiceberg.catalog.sql import SqlCatalog

from .jobs import Job
from .process import SERVERS, RunError, start_server

# Quotes are escaped in a record that was not parsed, so this finds only parsed ones.
JSON_SEQ = re.compile(rb'"seq": ?"?(\d+)')
JAVA_SEQ = re.compile(rb" seq=(\d+) ")
# vlagent sends each name and value after a byte that holds its length.
VLAGENT_SEQ = re.compile(rb"\x03seq([\x01-\x09])(\d+)")
ICEBERG_TABLE = "bench.logs"
UNSNAPPY = "import snappy, sys; snappy.stream_decompress(sys.stdin.buffer, sys.stdout.buffer)"


@dataclass(frozen=True)
class Tally:
    lost: int
    doubled: int


def tally(numbers: Iterable[int], records: int) -> Tally:
    seen, total = bytearray(records), 0
    for number in numbers:
        if not 0 <= number < records:
            raise RunError(f"record {number} was never written")
        seen[number] = 1
        total += 1
    lost = seen.count(0)
    return Tally(lost, total - (records - lost))


class Sink(ABC):
    address: str
    """A folder, broker or URL."""

    @abstractmethod
    def numbers(self) -> Iterable[int]:
        """The `seq` of every record that has arrived."""

    def count(self) -> int:
        """How many records have arrived. It is polled while a daemon runs, so it should be cheap."""
        return sum(1 for _ in self.numbers())

    def close(self) -> None:
        return

    def verify(self, records: int) -> None:
        found = tally(self.numbers(), records)
        if found != Tally(0, 0):
            raise RunError(f"{found.lost} records lost, {found.doubled} doubled")


class Lines(Sink):
    """The files of a folder, with one record a line."""

    def __init__(self, folder: Path, pattern: re.Pattern[bytes] = JSON_SEQ) -> None:
        self.folder, self.address, self.pattern = folder, str(folder), pattern
        self.offsets: dict[Path, int] = {}
        self.lines = 0

    def files(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if not path.name.startswith(".")]

    def first_line(self) -> bytes:
        with min(self.files()).open("rb") as file:
            return file.readline()

    def count(self) -> int:
        for path in self.files():
            with path.open("rb") as file:
                file.seek(self.offsets.get(path, 0))
                while data := file.read(1 << 20):
                    self.lines += data.count(b"\n")
                self.offsets[path] = file.tell()
        return self.lines

    def numbers(self) -> Iterator[int]:
        for path in self.files():
            with path.open("rb") as file:
                while data := file.read(1 << 20) + file.readline():
                    yield from map(int, self.pattern.findall(data))

    def verify(self, records: int) -> None:
        super().verify(records)
        if self.count() != records:
            raise RunError(f"{records} records came out as {self.count()} lines")


class Archive(Sink):
    """The compressed files below a folder, as the usual program for their codec reads them."""

    def __init__(self, folder: Path, codec: str) -> None:
        self.address = str(folder)
        reader = ["readers", "python", "-c", UNSNAPPY] if codec == "snappy" else ["codecs", codec, "-dc"]
        self.reader = [SERVERS, "exec", *reader]

    def numbers(self) -> Iterator[int]:
        for path in Path(self.address).rglob("*.ndjson.*"):
            with path.open("rb") as file:
                unpacked = subprocess.run(self.reader, stdin=file, capture_output=True, check=False)
            if unpacked.returncode != 0:
                raise RunError(f"cannot unpack {path.name}: {unpacked.stderr!r}")
            yield from map(int, JSON_SEQ.findall(unpacked.stdout))


class Bucket(Sink):
    """A new bucket on MinIO, which is read through a copy in `local`'s folder."""

    def __init__(self, local: Sink) -> None:
        server = start_server("minio")
        self.local, self.name, self.endpoint = local, uuid.uuid4().hex, server["MINIO_ENDPOINT"]
        self.address = f"s3://{self.name}"
        # shipq inherits these, and so looks for no other credentials.
        os.environ.update(
            AWS_ACCESS_KEY_ID=server["MINIO_ACCESS_KEY"],
            AWS_SECRET_ACCESS_KEY=server["MINIO_SECRET_KEY"],
            AWS_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        self.store = pyarrow.fs.S3FileSystem(endpoint_override=self.endpoint, allow_bucket_creation=True)
        self.store.create_dir(self.name)

    def numbers(self) -> Iterable[int]:
        pyarrow.fs.copy_files(self.name, self.local.address, source_filesystem=self.store)
        return self.local.numbers()


class Parquet(Sink):
    def __init__(self, folder: Path) -> None:
        self.address = str(folder)

    def numbers(self) -> Iterator[int]:
        query = "SELECT seq::BIGINT FROM read_parquet(?, union_by_name = true) WHERE seq IS NOT NULL"
        rows = duckdb.connect().execute(query, [f"{self.address}/**/*.parquet"])
        while some := rows.fetchmany(100_000):
            yield from (row[0] for row in some)


class Iceberg(Sink):
    def __init__(self, warehouse: Path) -> None:
        self.address = str(warehouse)

    def numbers(self) -> Iterator[int]:
        table = SqlCatalog("shipq", uri=f"sqlite:///{self.address}/catalog.db").load_table(ICEBERG_TABLE)
        for batch in table.scan(selected_fields=("seq",)).to_arrow_batch_reader():
            yield from batch.column(0).drop_null().to_pylist()


class Kafka(Sink):
    """A new topic on a real broker. librdkafka's mock broker keeps only its last few megabytes, too few to verify."""

    PARTITIONS = 4

    def __init__(self) -> None:
        self.address = start_server("kafka")["KAFKA_BROKER"]
        self.topic = f"bench-{uuid.uuid4().hex}"
        settings = {"bootstrap.servers": self.address, "log_level": 3}
        self.admin = confluent_kafka.admin.AdminClient(settings)
        self.admin.create_topics([confluent_kafka.admin.NewTopic(self.topic, self.PARTITIONS, 1)])[self.topic].result()
        reading = {"group.id": self.topic, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
        self.consumer = confluent_kafka.Consumer(settings | reading)
        self.partitions = [confluent_kafka.TopicPartition(self.topic, number, 0) for number in range(self.PARTITIONS)]

    def count(self) -> int:
        try:
            return sum(self.consumer.get_watermark_offsets(partition)[1] for partition in self.partitions)
        except confluent_kafka.KafkaException:
            # A new partition has no leader at first.
            return 0

    def values(self, count: int) -> Iterator[bytes]:
        """The first `count` messages, each as soon as it arrives."""
        self.consumer.assign(self.partitions)
        for _ in range(count):
            message = self.consumer.poll(60)
            if message is None or message.error():
                raise RunError(f"cannot read the topic: {message.error() if message else 'nothing arrives'}")
            yield message.value()

    def numbers(self) -> Iterator[int]:
        # Offsets also count the markers of transactions, so only the position tells when all has been read.
        end = self.count()
        self.consumer.assign(self.partitions)
        deadline = time.monotonic() + 60
        while sum(max(partition.offset, 0) for partition in self.consumer.position(self.partitions)) < end:
            if messages := self.consumer.consume(10_000, 0.02):
                yield from map(int, JSON_SEQ.findall(b"\n".join([message.value() for message in messages])))
                deadline = time.monotonic() + 60
            elif time.monotonic() > deadline:
                raise RunError("cannot read the topic: nothing arrives")

    def close(self) -> None:
        self.consumer.close()
        self.admin.delete_topics([self.topic])[self.topic].result()


def unzstd(body: bytes) -> bytes:
    return bytes(zstandard.ZstdDecompressor().stream_reader(io.BytesIO(body), read_across_frames=True).read())


UNPACKERS: dict[str, Callable[[bytes], bytes]] = {"none": bytes, "gzip": gzip.decompress, "zstd": unzstd}


class Http(Sink):
    """A server whose reply also passes for that of a bulk request in which every item arrived."""

    reply = b'{"errors":false}'

    def __init__(self, codec: str = "zstd") -> None:
        self.codec = codec
        self.status = 200
        self.bodies: list[bytes] = []
        self.found: list[int] = []
        sink = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                length, status = int(self.headers["Content-Length"]), sink.status
                body = self.rfile.read(length)
                if status == 200 and len(body) == length:
                    sink.bodies.append(body)
                self.send_response(status)
                self.send_header("Content-Length", str(len(sink.reply)))
                self.end_headers()
                self.wfile.write(sink.reply)

            def log_message(self, format: str, *args: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            def handle_error(self, request: object, client_address: object) -> None:
                """A shipper that is stopped resets its connections."""

        self.server = Server(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def numbers(self) -> list[int]:
        while self.bodies:
            try:
                text = UNPACKERS[self.codec](self.bodies.pop())
            except (zstandard.ZstdError, gzip.BadGzipFile) as error:
                raise RunError(f"a request's body is not {self.codec}: {error}") from error
            self.found += map(int, JSON_SEQ.findall(text))
            self.found += (int(digits[: length[0]]) for length, digits in VLAGENT_SEQ.findall(text))
        return self.found

    def count(self) -> int:
        return len(self.numbers())

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


def sink_for(job: Job, folder: Path) -> Sink:
    match job.output:
        case "text" | "ndjson":
            return Lines(folder, JAVA_SEQ if job.shape == "java" else JSON_SEQ)
        case "parquet":
            return Parquet(folder)
        case "iceberg":
            return Iceberg(folder)
        case "kafka":
            return Kafka()
        case "http":
            return Http()
