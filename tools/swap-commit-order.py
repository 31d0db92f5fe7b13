#!/usr/bin/env python3
"""Shows that the simulation notices when two steps of the commit order change places.

It plants every swap in a copy of the source, each behind a value of $SHIPQ_SWAP so that one build serves them all,
and runs the simulation once without any and once with each.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "swapped"
BUILD = ["cargo", "test", "--test", "e2e", "--no-run", "--message-format", "json-render-diagnostics"]
TEST = ["--ignored", "simulation::slow::a_hundred_thousand_crashes"]
CRASHES = 4000


class Swap(NamedTuple):
    name: str
    file: str
    #: The start of the statement that `early` is put in front of.
    before: str
    #: A later step, done too soon. Each is safe to do again in its proper place.
    early: str


SWAPS = [
    Swap(
        "commit the end, then sync the segments",
        "storage/src/queue/append.rs",
        "let committed = self.sync_segments(",
        "let early = Pending { segments: pending.segments.clone(), created_file: false, "
        "updates: pending.updates.clone() }; self.store_end(early, end).inspect_err(|_| self.doubt())?;",
    ),
    Swap(
        "commit the sources' positions, then the end",
        "storage/src/queue/append.rs",
        "let committed = self.sync_segments(",
        "self.transact(&mut self.store.lock(), |early| { early.changes = pending.updates.clone(); Ok(()) })?;",
    ),
    Swap(
        "answer senders, then commit",
        "storage/src/queue/append.rs",
        "let reset_to = resets.get(",
        "return Ok(true);",
    ),
    Swap(
        "write the mark, then commit",
        "storage/src/state/mod.rs",
        "self.store.write(&self.changes)?;",
        "self.store.mark(&self.head);",
    ),
    Swap(
        "delete segments, then forget them",
        "storage/src/queue/clean.rs",
        "self.transact(&mut store, |transaction| {",
        "for extent in &extents { self.files.remove(extent.start)?; }",
    ),
    Swap(
        "delete segments, then write the checkpoint",
        "storage/src/queue/clean.rs",
        "if !stale.is_empty() {",
        "for &file in &stale { self.files.remove(file)?; }",
    ),
    Swap(
        "rename a file into place, then sync it",
        "storage/src/fs/mod.rs",
        "file.sync().during(",
        "return fs.rename(&draft, &dir.join(name)).and_then(|()| fs.sync_dir(dir)).and_then(|()| file.sync())"
        '.during("sync", dir);',
    ),
    Swap(
        "publish, then record the intent",
        "src/deliver/delivery.rs",
        "let tally = batch.take_tally()?;",
        "self.destination.publish(&mut batch, &plan).ok();",
    ),
    Swap(
        "move the cursor, then publish",
        "src/deliver/delivery.rs",
        "if let Err(error) = self.destination.publish(",
        "self.feed.consumer.finish(intent.delivered, Default::default())?;",
    ),
    Swap(
        "move the cursor, then store its dead letters",
        "storage/src/consumer/cursor.rs",
        "let Some(Intent { stream, range, .. }) = consumer.state.intent else",
        "let mut early = consumer.clone(); "
        "if let Some(Intent { stream: Stream::Records, range, .. }) = early.state.intent { "
        "early.state.cursor = range.end; early.state.delivered += delivered; early.state.close_intent(); "
        "let early = [(crate::state::key::consumer(&self.name), Some(crate::codec::encode(&early)))]; "
        "transaction.store.write(&early.into())?; }",
    ),
    Swap(
        "copy the cursors, then commit",
        "storage/src/state/mod.rs",
        "self.store.write(&self.changes)?;",
        "self.store.copy_cursors(&Cursors { head: self.head.clone(), consumers: self.consumers.clone(), "
        "bundles: self.bundles.clone() });",
    ),
    Swap(
        "commit dead letters, then write their file",
        "storage/src/letters/files.rs",
        "self.store.write_letters(number, &stored)?;",
        "use crate::state::key; let key = key::numbered(key::BUNDLES, &[merged.shelf.0, merged.range.end.record]); "
        "self.store.write(&[(key, Some(encode(&merged)))].into())?;",
    ),
]


def plant() -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copy)
    # With the same version, cargo would later take what it builds here for a build of the real source.
    manifest = COPY / "Cargo.toml"
    manifest.write_text(re.sub(r'(?m)^version = "(.*)"', r'version = "\1+swapped"', manifest.read_text(), count=1))
    for swap in SWAPS:
        path = COPY / swap.file
        source = path.read_text()
        if source.count(swap.before) != 1:
            sys.exit(f"{swap.file} must have `{swap.before}` exactly once; update this script")
        guard = f'if std::env::var("SHIPQ_SWAP").as_deref() == Ok("{swap.name}") {{ {swap.early} }}\n'
        path.write_text(source.replace(swap.before, guard + swap.before))


def build() -> str:
    """The path of the test program."""
    env = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target")}
    output = subprocess.run(BUILD, cwd=COPY, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    artifacts = [message for message in map(json.loads, output.splitlines()) if message.get("executable")]
    return str(next(artifact["executable"] for artifact in artifacts if artifact["profile"]["test"]))


def violation(program: str, swap: str) -> str | None:
    """The first violation that the simulation finds."""
    env = os.environ | {"SHIPQ_SWAP": swap, "SHIPQ_SIM_CRASHES": str(CRASHES)}
    run = subprocess.run([program, *TEST], env=env, capture_output=True, text=True, check=False)
    if found := re.search(r"^seed \d+: .{0,100}", run.stdout, re.MULTILINE):
        return found[0]
    if "test result: ok. 1 passed" not in run.stdout:
        sys.exit(f"the simulation did not run:\n{run.stdout}{run.stderr}")
    return None


def main() -> int:
    plant()
    program = build()
    if found := violation(program, ""):
        sys.exit(f"it fails with nothing swapped: {found}")
    missed = 0
    for swap in SWAPS:
        found = violation(program, swap.name)
        print(f"{swap.name}: {found or 'NOT NOTICED'}", flush=True)
        missed += found is None
    shutil.rmtree(COPY)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
