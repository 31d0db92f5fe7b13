"""Synthetic logs. Record N carries `seq` N, so that an output can be checked for lost and doubled records."""

import json
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Shape = Literal["json", "nginx", "java"]

NGINX_PATTERN = (
    r'^(?<client>\S+) \S+ (?<user>\S+) \[(?<time>[^\]]+)\] "(?<method>\S+) (?<path>\S+) [^"]*" '
    r'(?<status>\d+) (?<bytes>\d+) "(?<referer>[^"]*)" "(?<agent>[^"]*)" (?<seq>\d+)$'
)
NGINX_TIME = "%d/%b/%Y:%H:%M:%S %z"
JAVA_START = "^[0-9]{4}-[0-9]{2}-[0-9]{2} "

FIRST_SECOND = 1_800_000_000
APPS = ("billing", "inventory", "login", "routing", "reports", "media", "notify")
VERBS = ("opened", "rejected", "queued", "fetched", "stored", "expired", "merged", "skipped")
NOUNS = ("invoice", "lease", "basket", "replica", "cursor", "ticket", "upload", "account", "lock", "batch", "route")
VOCABULARY = (*VERBS, *NOUNS, "after", "without", "remote", "stale")
BROWSERS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_6) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.1 Safari/605.1",
    "Go-http-client/2.0",
    "Wget/1.24",
)


def weighted(weights: dict[str, int]) -> tuple[str, ...]:
    return tuple(value for value, weight in weights.items() for _ in range(weight))


LEVELS = weighted({"INFO": 64, "DEBUG": 20, "WARN": 12, "ERROR": 4})
METHODS = weighted({"GET": 13, "POST": 4, "PUT": 2, "DELETE": 1})
STATUSES = weighted({"200": 36, "202": 2, "302": 2, "304": 3, "403": 1, "404": 3, "429": 1, "500": 1, "502": 1})


class Generator:
    """Makes one record at a time, a millisecond apart."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)

    def json(self, seq: int) -> str:
        """About 330 bytes: mixed types, a nested object, keys that come and go, some escapes and non-ASCII."""
        pick, rng = self.random.choice, self.random
        record = {
            "time": f"{clock(seq, '%Y-%m-%dT%H:%M:%S')}.{seq % 1000:03}Z",
            "seq": seq,
            "level": pick(LEVELS),
            "app": pick(APPS),
            "message": self.phrase(),
            "method": pick(METHODS),
            "url": self.url(),
            "status": int(pick(STATUSES)),
            "duration_ms": round(rng.expovariate(1 / 35), 3),
            "size": rng.randint(100, 99_999),
            "remote_ip": self.ip(),
            "retried": rng.random() < 0.25,
            "request_id": rng.randbytes(16).hex(),
            "placement": {"zone": pick(("north", "south", "west")), "replica": rng.randrange(4)},
        }
        if rng.random() < 0.4:
            record["account"] = rng.randrange(10**6)
        if rng.random() < 0.05:
            record["cause"] = f'"{self.phrase()}"\n\tZeitüberschreitung 接続できません'
        return json.dumps(record, ensure_ascii=False, separators=(",", ":"))

    def nginx(self, seq: int) -> str:
        """The combined format, then `seq`."""
        pick = self.random.choice
        request = f'"{pick(METHODS)} {self.url()} HTTP/1.1" {pick(STATUSES)} {self.random.randint(100, 99_999)}'
        visitor = f'"https://example.org{self.url()}" "{pick(BROWSERS)}"'
        return f"{self.ip()} - - [{clock(seq, '%d/%b/%Y:%H:%M:%S')} +0000] {request} {visitor} {seq}"

    def java(self, seq: int) -> str:
        """A log4j line, with a stack trace after each error."""
        rng = self.random
        level, logger = rng.choice(LEVELS), f"org.example.{rng.choice(APPS)}.Service"
        at = f"{clock(seq, '%Y-%m-%d %H:%M:%S')},{seq % 1000:03}"
        text = f"{at} {level} [pool-{rng.randrange(12)}] {logger} seq={seq} {self.phrase()}"
        if level == "ERROR":
            text += f"\njava.util.concurrent.TimeoutException: {self.phrase()}"
            for _ in range(rng.randint(6, 24)):
                text += f"\n\tat {logger}.{rng.choice(VERBS)}(Service.java:{rng.randint(1, 999)})"
        return text

    def logfmt(self, seq: int) -> str:
        start = f"time={clock(seq, '%Y-%m-%dT%H:%M:%SZ')} seq={seq} level={self.random.choice(LEVELS)}"
        return f'{start} url={self.url()} message="{self.phrase()}" remote_ip={self.ip()}'

    def csv(self, seq: int) -> str:
        start = f"{clock(seq, '%Y-%m-%dT%H:%M:%SZ')},{seq},{self.random.choice(LEVELS)}"
        return f'{start},{self.url()},"{self.phrase()}, {self.phrase()}",{self.ip()}'

    def syslog(self, seq: int) -> str:
        return f"{clock(seq, '%b %d %H:%M:%S')} web-1 {self.random.choice(APPS)}[{seq}]: {self.phrase()} {self.url()}"

    def windows_dns(self, seq: int) -> str:
        packet = f"0E1C PACKET  {self.random.getrandbits(48):016X} UDP Rcv {self.ip():15} {seq % 65536:04x}"
        question = f"Q [0001   D   NOERROR] A      ({len(str(seq))}){seq}(7)example(3)org(0)"
        return f"{clock(seq, '%m/%d/%Y %I:%M:%S %p')} {packet}   {question}"

    def windows_dhcp(self, seq: int) -> str:
        client = f"{self.ip()},{self.random.choice(APPS)}.example.org,{self.random.getrandbits(48):012X}"
        return f"11,{clock(seq, '%m/%d/%y,%H:%M:%S')},Renew,{client},,{seq},0,,,,0x4D53465420352E30,MSFT 5.0,,,,0"

    def phrase(self) -> str:
        return " ".join(self.random.choices(VOCABULARY, k=self.random.randint(4, 11)))

    def url(self) -> str:
        return f"/v{self.random.randint(1, 3)}/{self.random.choice(APPS)}/item/{self.random.randrange(10**5)}"

    def ip(self) -> str:
        network = self.random.choice(("192.0.2", "198.51.100", "203.0.113"))
        return f"{network}.{self.random.randint(1, 254)}"


def clock(seq: int, layout: str) -> str:
    return time.strftime(layout, time.gmtime(FIRST_SECOND + seq // 1000))


@dataclass(frozen=True)
class Input:
    path: Path
    records: int

    @property
    def megabytes(self) -> float:
        return self.path.stat().st_size / 1e6


Line = Callable[[Generator, int], str]


def generate(path: Path, line: Line, records: int, seed: int) -> Input:
    generator = Generator(seed)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line(generator, seq)}\n" for seq in range(records))
    return Input(path, records)


def repeat(source: Input, shape: Shape, path: Path, times: int) -> Input:
    """An input several times over, renumbered. Much quicker than generating as much."""
    around = {"json": b'"seq":%d,', "nginx": b'" %d\n', "java": b" seq=%d "}[shape]
    template = re.sub(around.replace(b"%d", rb"\d+"), around, source.path.read_bytes().replace(b"%", b"%%"))
    with path.open("wb") as file:
        for first in range(0, times * source.records, source.records):
            file.write(template % tuple(range(first, first + source.records)))
    return Input(path, times * source.records)
