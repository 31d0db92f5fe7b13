"""What the driver needs of a program, and how shipq is set up for each job."""

import json
import re
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from .jobs import Job
from .process import free_port
from .sinks import ICEBERG_TABLE, Kafka, Sink
from .workload import JAVA_START, NGINX_PATTERN, NGINX_TIME

Options = dict[str, object]


@dataclass(frozen=True)
class Setup:
    job: Job
    source: Path
    """The input file, or a glob."""
    state: Path
    """A folder for the program's config and buffers."""
    sink: Sink
    port: int = field(default_factory=free_port)
    """Where a job that is fed over HTTP listens."""

    def write(self, name: str, text: str) -> str:
        (self.state / name).write_text(text)
        return str(self.state / name)

    @property
    def out_file(self) -> str:
        return f"{self.sink.address}/out.log"


class Shipper(ABC):
    name: str
    outputs: tuple[str, ...] = ("text", "ndjson", "kafka")
    http_path = "/"

    @abstractmethod
    def command(self, setup: Setup) -> list[str]:
        """Writes the config, and returns the command that runs the job."""

    @abstractmethod
    def version_command(self) -> list[str]: ...

    def once_command(self, setup: Setup) -> list[str] | None:
        """A command that exits when the input is shipped, if the program has one."""
        return None

    def version(self) -> str:
        printed = subprocess.run(self.version_command(), capture_output=True, text=True, check=False)
        found = re.search(r"\d+\.\d+(\.\d+)?", printed.stdout + printed.stderr)
        return found[0] if found else "(no version)"


@dataclass(frozen=True)
class Shipq(Shipper):
    binary: Path
    interval: str | None = None
    """The batch interval, for the checks that can't wait for the default."""
    queue_size: str | None = None

    name = "shipq"
    outputs = ("text", "ndjson", "kafka", "parquet", "iceberg", "http")

    def version_command(self) -> list[str]:
        return [str(self.binary), "--version"]

    def once_command(self, setup: Setup) -> list[str] | None:
        return None if setup.job.output == "http" else [*self.command(setup), "--once"]

    def command(self, setup: Setup) -> list[str]:
        queue = {"queue": {"max_size": self.queue_size}} if self.queue_size else {}
        return self.daemon(setup, {"bench": self.task(setup) | queue})

    def daemon(self, setup: Setup, tasks: Options, **top_level: object) -> list[str]:
        config = json.dumps({"data_dir": "data", "tasks": tasks, **top_level}, indent=1)
        return [str(self.binary), "run", "-c", setup.write("shipq.yaml", config)]

    def task(self, setup: Setup, **destination: object) -> Options:
        """The job's task, with more options for its destination."""
        batch = {"batch": {"interval": self.interval}} if self.interval else {}
        return {
            "sources": {"in": self.source(setup)},
            "processors": self.processors(setup.job),
            "destinations": {"out": self.destination(setup) | batch | destination},
        }

    def qctl(self, setup: Setup, *arguments: str) -> list[str]:
        return [str(self.binary.with_name("qctl")), "-c", str(setup.state / "shipq.yaml"), *arguments]

    @staticmethod
    def source(setup: Setup) -> Options:
        if setup.job.output == "http":
            return {"type": "http", "listen": f"127.0.0.1:{setup.port}"}
        multiline = {"multiline": {"start": JAVA_START}} if setup.job.shape == "java" else {}
        return {"type": "file", "paths": [str(setup.source)], **multiline}

    @staticmethod
    def processors(job: Job) -> list[Options]:
        if job.shape != "nginx":
            return [{"type": "json"}] if job.parses_json else []
        if job.output != "parquet":
            return [{"type": "regex", "pattern": NGINX_PATTERN}]
        return [
            {"type": "regex", "pattern": NGINX_PATTERN, "types": dict.fromkeys(("status", "bytes", "seq"), "int")},
            {"type": "time", "field": "time", "format": NGINX_TIME},
        ]

    @staticmethod
    def destination(setup: Setup) -> Options:
        address = setup.sink.address
        if isinstance(setup.sink, Kafka):
            return {"type": "kafka", "brokers": [address], "topic": setup.sink.topic, "compression": "none"}
        match setup.job.output:
            case "parquet":
                return {"type": "parquet", "path": address}
            case "iceberg":
                return {
                    "type": "iceberg",
                    "table": ICEBERG_TABLE,
                    "catalog": {"type": "embedded", "warehouse": address},
                }
            case "http":
                return {"type": "http", "urls": [address], "compression": "zstd"}
            case layout:
                return {"type": "archive", "path": address, "format": layout, "compression": "none"}
