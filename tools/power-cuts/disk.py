"""Snapshots of a folder, and what a power cut can make of them.

A file's data is durable once the file is synced, and a name or its removal once its folder is. A rename is atomic,
and durable once the folder that it leads to is synced.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Node(NamedTuple):
    #: Its folder's inode, and its name there.
    place: tuple[int, str]
    path: Path
    kind: int
    data: bytes


#: By inode.
Snapshot = dict[int, Node]
#: The kind and the data at each path.
Image = dict[Path, tuple[int, bytes]]


class Camera:
    """Takes snapshots. It holds every inode that it has seen, so that no number is used twice."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.held: dict[int, int] = {}

    def snapshot(self) -> Snapshot:
        nodes = {}
        for path in [self.root, *self.root.rglob("*")]:
            status = path.lstat()
            kind = stat.S_IFMT(status.st_mode)
            if kind == stat.S_IFSOCK:
                continue
            if status.st_ino not in self.held:
                self.held[status.st_ino] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            data = bytes(path.readlink()) if kind == stat.S_IFLNK else b"" if path.is_dir() else path.read_bytes()
            folder = 0 if path == self.root else path.parent.stat().st_ino
            nodes[status.st_ino] = Node((folder, path.name), path, kind, data)
        return nodes

    def close(self) -> None:
        for descriptor in self.held.values():
            os.close(descriptor)


class Change(NamedTuple):
    #: "name" or "data".
    of: str
    inode: int


class Disk:
    """What is durable. It starts with all of `start`."""

    def __init__(self, start: Snapshot) -> None:
        self.named = dict(start)
        self.data = {inode: node.data for inode, node in start.items()}

    def sync(self, synced: int, now: Snapshot) -> None:
        self.data[synced] = now[synced].data
        self.named = {inode: node for inode, node in self.named.items() if inode in now or node.place[0] != synced}
        self.named |= {inode: node for inode, node in now.items() if node.place[0] == synced}

    def unsynced(self, now: Snapshot) -> Iterator[Change]:
        for inode in sorted(self.named | now):
            old, new = self.named.get(inode), now.get(inode)
            if old is None or new is None or old.place != new.place:
                yield Change("name", inode)
            if new is not None and new.kind == stat.S_IFREG and new.data != self.data.get(inode, b""):
                yield Change("data", inode)

    def after_cut(self, root: Path, now: Snapshot, lost: set[Change]) -> Image:
        """The files if all survives but `lost`."""
        taken = {node.place for node in now.values()}
        # What a rename has replaced is there for as long as the rename isn't.
        places = {old.place: inode for inode, old in self.named.items() if inode not in now and old.place in taken}
        places |= {old.place: inode for inode, old in self.named.items() if Change("name", inode) in lost}
        places |= {new.place: inode for inode, new in now.items() if Change("name", inode) not in lost}
        image, folders = {}, [(0, root.parent)]
        for folder, path in folders:
            for name, inode in [(place[1], inode) for place, inode in places.items() if place[0] == folder]:
                node = now.get(inode) or self.named[inode]
                is_whole = node.kind != stat.S_IFREG or (inode in now and Change("data", inode) not in lost)
                image[path / name] = (node.kind, node.data if is_whole else self.data.get(inode, b""))
                folders.append((inode, path / name))
        return image


def restore(root: Path, image: Image) -> None:
    shutil.rmtree(root)
    for path, (kind, data) in sorted(image.items()):
        if kind == stat.S_IFDIR:
            path.mkdir()
        elif kind == stat.S_IFLNK:
            path.symlink_to(os.fsdecode(data))
        else:
            path.write_bytes(data)
