"""Every source, processor, destination and codec, each as a change to job B and beside it."""

import gzip
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import feeds
from .checks import Finding
from .feeds import Feed, Feeder
from .jobs import BY_NAME
from .process import RunError, Usage, median
from .runner import Bench, start
from .shippers import Options, Shipq
from .sinks import JAVA_SEQ, Archive, Bucket, Http, Lines, Parquet, Sink
from .workload import NGINX_PATTERN, NGINX_TIME, Generator, Input, Line

FEW_RECORDS = 100
JSON: Options = {"type": "json"}
SLOWEST = 0.25


@dataclass(frozen=True)
class Output:
    job: str = "B"
    """The job whose destination this is, but for `options`."""
    sink: Callable[[Path], Sink] | None = None
    options: Options = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    title: str
    processors: Sequence[Options] = (JSON,)
    shows: str = ""
    """A pattern that the first record matches only if the processors did their work."""
    line: Line = Generator.json
    feeder: Feeder = field(default_factory=feeds.files)
    output: Output = Output()
    is_bound: bool = False
    """By a codec or another program, so that it has no target."""


def run(bench: Bench, case: Case, feed: Feed, records: int) -> Usage:
    os.sync()
    with bench.setup(BY_NAME[case.output.job], "unused", case.output.sink) as setup:
        sink = setup.sink
        destination = Shipq.destination(setup) | case.output.options
        if isinstance(sink, Bucket):
            destination["s3"] = {"endpoint": sink.endpoint}
        if feed.send:
            destination["batch"] = {"interval": "200ms"}
        is_printed = destination["type"] == "stdout"
        task = {
            "sources": {"in": feed.source(setup)},
            "processors": case.processors,
            "destinations": {"out": case.output.options if is_printed else destination},
        }
        command = bench.shipq.daemon(setup, {"bench": task}) + ([] if feed.send else ["--once"])
        with start(command, setup, out=Path(setup.out_file) if is_printed else None) as process:
            if feed.send:
                feed.send(process, setup)
                process.expect(records, sink.count)
            usage = process.end() if feed.send else process.succeed()
        sink.verify(records)
        if isinstance(sink, Lines) and not re.match(f'(?!.*"_error").*{case.shows}', sink.first_line().decode()):
            raise RunError(f"a record came out as {sink.first_line()!r}")
    return usage


def measure(bench: Bench, case: Case, source: Input, runs: int) -> Usage:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        feed = case.feeder(source, Path(folder))
        return median([run(bench, case, feed, source.records) for _ in range(runs)])


def compare(bench: Bench, cases: Iterable[Case]) -> Iterator[Finding]:
    """A quarter of the usual input keeps the many cases short. Megabytes are of the lines, however they are wrapped."""

    def speed(case: Case) -> tuple[float, str]:
        few, many = (bench.lines(case.line, records) for records in (FEW_RECORDS, 1 + bench.records // 4))
        small, large = measure(bench, case, few, 1), measure(bench, case, many, 1 if case.is_bound else bench.runs)
        rest = f"{large.peak_mb:.0f} MB; {FEW_RECORDS} records in {small.cpu_seconds * 1000:.0f} ms"
        return many.megabytes / large.cpu_seconds, rest

    usual, _ = speed(Case("Job B"))
    for case in cases:
        try:
            own, rest = speed(case)
        except RunError as error:
            yield Finding.failure(case.title, error)
            continue
        result = f"{own:.0f} MB per CPU-second, {own / usual:.2f}x job B; {rest}"
        target = "each record once" if case.is_bound else f"{SLOWEST}x"
        yield Finding(case.title, result, target, case.is_bound or own >= SLOWEST * usual)


def real_log(path: Path) -> Case:
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    output = Output(sink=lambda folder: Lines(folder, JAVA_SEQ))
    return Case(f"Lines of {path.name}", [], line=lambda _, seq: f"{lines[seq % len(lines)]} seq={seq} ", output=output)


def sources(bench: Bench) -> Iterator[Finding]:
    otlp = [{**JSON, "field": "message"}]
    cases = [
        Case("1,000 files", feeder=feeds.files(count=1000)),
        Case("A file with CRLF", feeder=feeds.files(lambda text: text.replace(b"\n", b"\r\n"))),
        Case("A gzip file", feeder=feeds.files(lambda text: gzip.compress(text, 1))),
        Case("A UTF-16 file", feeder=feeds.files(lambda text: text.decode().encode("utf-16le"), encoding="utf-16le")),
        Case("Multi-line by its end", feeder=feeds.files(multiline={"end": r"\}$"})),
        Case("Whole files", [], feeder=feeds.files(whole_files=True), output=Output("A")),
        Case("Docker", shows='"container":"web"', feeder=feeds.docker),
        Case("The journal, with journalctl", shows='"PRIORITY"', feeder=feeds.journal, is_bound=True),
        Case("From Kafka", feeder=feeds.kafka()),
        Case("From Kafka, zstd", feeder=feeds.kafka("zstd")),
        Case("From another shipq through Kafka", [], feeder=feeds.kafka(from_shipq=True)),
        Case("Syslog over UDP", shows='"app_name":"shop"', feeder=feeds.syslog_udp),
        Case("HTTP in, lines", feeder=feeds.http(bytes, "application/x-ndjson")),
        Case("HTTP in, gzip", feeder=feeds.http(lambda body: gzip.compress(body, 1), "text/plain", encoding="gzip")),
        Case("HTTP in, a JSON array", feeder=feeds.http(feeds.json_array, "application/json")),
        Case("OTLP, JSON", otlp, feeder=feeds.http(feeds.otlp_json, "application/json", "/v1/logs")),
        Case("OTLP, protobuf", otlp, feeder=feeds.http(feeds.otlp_protobuf, "application/x-protobuf", "/v1/logs")),
    ]
    return compare(bench, [*cases, *map(real_log, bench.logs)])


def after_json(title: str, shows: str, **processor: object) -> Case:
    return Case(title, [JSON, {"type": title.split("`")[1], **processor}], shows)


def parser(title: str, line: Line, shows: str, seq: str = "seq", **options: object) -> Case:
    """`seq` is the field that gets the record's number."""
    pattern = re.compile(rf'"{seq}":"?(\d+)'.encode())
    output = Output(sink=lambda folder: Lines(folder, pattern))
    return Case(title, [{"type": title.split("`")[1], **options}], shows, line, output=output)


def processors(bench: Bench) -> Iterator[Finding]:
    parsed_time = '"_time":"2027-01-15T08:00:00'
    nginx: Options = {"type": "regex", "pattern": NGINX_PATTERN}
    test = '($level = "^(INFO|DEBUG)$" || $status >= 0) && $remote_ip != ^10[.] && $placement.zone = .'
    columns = ["time", "seq", "level", "url", "message", "remote_ip"]
    in_threes = feeds.files(lambda text: re.sub(rb"(.+)\n(.+)\n(.+)\n", rb"\1|\2|\3\n", text))
    cases = [
        parser("`json` with types", Generator.json, '"status":"', types={"status": "string", "size": "float"}),
        parser("`regex`", Generator.nginx, '"agent":', pattern=NGINX_PATTERN),
        parser("`kv`", Generator.logfmt, '"remote_ip":'),
        parser("`kv` with a pattern", Generator.logfmt, '"remote_ip":', pattern=r'(\w+)=("[^"]*"|\S*)'),
        parser("`delimiter`", Generator.csv, '"remote_ip":', names=columns),
        parser("`preset` nginx", Generator.nginx, parsed_time, "extra", name="nginx"),
        parser("`preset` apache", Generator.nginx, parsed_time, "extra", name="apache"),
        parser("`preset` syslog", Generator.syslog, '"app_name":', "proc_id", name="syslog"),
        parser("`preset` windows_dns", Generator.windows_dns, parsed_time, "question_name", name="windows_dns"),
        parser("`preset` windows_dhcp", Generator.windows_dhcp, parsed_time, "transaction_id", name="windows_dhcp"),
        after_json("`time`, ISO 8601", parsed_time),
        after_json("`time`, a Java pattern", parsed_time, format="yyyy-MM-dd'T'HH:mm:ss.SSSX"),
        Case("`time`, strftime", [nginx, {"type": "time", "format": NGINX_TIME}], parsed_time, Generator.nginx),
        after_json("`filter`", "", keep=test),
        after_json("`add_fields`", r'"route":"\w+ /v', fields={"route": "{method} {url}", "zone": "{placement.zone}"}),
        after_json("`rename_fields`", '"severity":', fields={"level": "severity", "placement.zone": "zone"}),
        after_json("`drop_fields`", r'"placement":\{"replica"', fields=["url", "placement.zone"]),
        after_json("`keep_fields`", r'"seq":0,"app"', fields=["seq", "app", "message"]),
        after_json("`redact` in one field", r'"remote_ip":"\*', fields=["remote_ip"], pattern=r"\d+(\.\d+){3}"),
        after_json("`redact` everywhere", r'"remote_ip":"\*', pattern=r"\d+(\.\d+){3}"),
        Case("`split`", [{"type": "split", "delimiter": "|"}, JSON], feeder=in_threes),
    ]
    return compare(bench, cases)


def posted(codec: str, **options: object) -> Output:
    return Output("H", lambda _: Http(codec), {"compression": codec, **options})


def archived(codec: str) -> Output:
    return Output("B", lambda folder: Archive(folder, codec), {"compression": codec})


HTTP, BULK = posted("none"), posted("none", type="elasticsearch", index="bench")


def destinations(bench: Bench) -> Iterator[Finding]:
    outputs = {
        "stdout": Output(options={"type": "stdout"}),
        **{f"Archive, {codec}": archived(codec) for codec in ("gzip", "zstd", "snappy", "lzop", "bzip2")},
        "Archive on S3, zstd": replace(archived("zstd"), sink=lambda folder: Bucket(Archive(folder, "zstd"))),
        **{
            f"Parquet, {codec}": Output("F", None, {"compression": codec})
            for codec in ("none", "zstd", "snappy", "gzip")
        },
        "Parquet on S3": Output("F", lambda folder: Bucket(Parquet(folder))),
        "Iceberg": Output("F2"),
        **{
            f"Kafka, {codec}": Output("E", None, {"compression": codec})
            for codec in ("none", "gzip", "snappy", "lz4", "zstd")
        },
        "Kafka with a key": Output("E", None, {"key": "{remote_ip}"}),
        "Kafka, exactly once": Output("E", None, {"exactly_once": True}),
        **{f"HTTP, {codec}": posted(codec) for codec in ("none", "gzip", "zstd")},
        "Bulk": BULK,
        "Bulk, gzip": posted("gzip", type="elasticsearch", index="bench-{app}", roll="day"),
    }
    cases = (
        Case(title, output=output, is_bound=title.endswith(("gzip", "bzip2"))) for title, output in outputs.items()
    )
    return compare(bench, cases)


PATH_CHECKS = {check.__name__: check for check in (sources, processors, destinations)}
