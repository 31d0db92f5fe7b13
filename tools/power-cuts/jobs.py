"""The runs in which the power is cut, and what each must leave once it has been run again."""

import json
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bucket import Bucket

LINES = "".join(f'{{"n":{n},"time":"2027-01-0{1 + n // 3}T00:00:00Z"}}\n' for n in range(6))
#: Two pieces, and so two batches.
WHOLE_FILE = "".join(f"{n:099}\n" for n in range(15_000))


class Site(NamedTuple):
    #: Holds the input and the config, and `disk`, which is all that loses power.
    home: Path
    programs: Path
    bucket: Bucket

    @property
    def disk(self) -> Path:
        return self.home / "disk"

    def published(self) -> list[Path]:
        """The files of a local destination that a reader would see."""
        out = self.disk / "a/out"
        files = [path for path in out.rglob("*") if path.is_file()]
        return sorted(path for path in files if not any(part[0] in "._" for part in path.relative_to(out).parts))


class Job(NamedTuple):
    name: str
    #: The task's `destinations`.
    destinations: str
    #: What is wrong with the result.
    fault: Callable[[Site], str | None]
    input: str = LINES
    #: In place of `destinations`, for the run after the cut.
    afterwards: str | None = None
    #: In place of `destinations`, for an earlier run that is killed as it first syncs a staged file.
    before: str | None = None

    def config(self, destinations: str) -> str:
        whole = self.input == WHOLE_FILE
        source = f"{{type: file, paths: [in.log], whole_files: {str(whole).lower()}, flush_after: 1ms}}"
        processors = "[]" if whole else "[{type: json}, {type: time, field: time}]"
        task = f"queue: {{max_size: 4MiB}}, sources: {{in: {source}}}, processors: {processors}"
        return f"data_dir: disk/data\ntasks: {{app: {{{task}, destinations: {{{destinations}}}}}}}\n"


def not_each_once(ndjson: str) -> str | None:
    found = sorted(json.loads(line)["n"] for line in ndjson.splitlines())
    return None if found == list(range(6)) else f"it holds the records {found}"


def archive_fault(site: Site) -> str | None:
    return not_each_once("".join(path.read_text() for path in site.published()))


def table_fault(site: Site) -> str | None:
    search: list[str | Path] = [site.programs / "qctl", "-c", site.home / "shipq.yaml", "search", "--json"]
    ran = subprocess.run(search, capture_output=True, text=True, check=False)
    return ran.stderr if ran.returncode else not_each_once(ran.stdout)


def bucket_fault(site: Site) -> str | None:
    return not_each_once("".join(body.decode() for body, _ in site.bucket.objects.values()))


def whole_file_fault(site: Site) -> str | None:
    if [path.read_text() for path in site.published()] != [WHOLE_FILE]:
        return "the file did not arrive once and whole"
    kept = [path for path in site.disk.glob("data/work/*/*/*/*") if re.fullmatch("[0-9a-f]{32}", path.name)]
    return "the gathered file takes up space for good" if kept else None


def jobs(bucket: Bucket) -> list[Job]:
    archive = "type: archive, compression: none"
    s3 = f"{archive}, s3: {{endpoint: '{bucket.endpoint}', region: us-east-1, path_style: true}}"
    whole = f"{archive}, path: disk/a/out, batch: {{size: 1MiB}}"
    return [
        Job("archive", f"out: {{{archive}, path: 'disk/a/out/%Y/%d', done_marker: true}}", archive_fault),
        Job("parquet", "out: {type: parquet, path: disk/a/out}", table_fault),
        Job("iceberg", "out: {type: iceberg, table: a.b, catalog: {type: embedded, warehouse: disk/w}}", table_fault),
        Job(
            "s3, then a new path",
            f"out: {{{s3}, path: 's3://logs/old/%d'}}",
            bucket_fault,
            afterwards=f"out: {{{s3}, path: 's3://logs/new/%d'}}",
        ),
        Job("whole file", f"out: {{{whole}}}", whole_file_fault, WHOLE_FILE),
        Job(
            "whole file, renamed half way",
            f"new: {{{whole}, renamed_from: old}}",
            whole_file_fault,
            WHOLE_FILE,
            before=f"old: {{{whole}}}",
        ),
    ]
