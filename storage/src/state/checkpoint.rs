//! Two files beside the database that matter only when it is stale or lost: the mark, which shows that it is, and
//! the checkpoint, from which it is rebuilt.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use super::store::{Changes, Entry, Store};
use super::{Head, State, key};
use crate::Position;
use crate::codec::{decode, encode, seal, unseal};
use crate::error::{IoContext, Result};
use crate::fs::{File, FileSystem, Open, replace_file};
use crate::log::segment::SegmentDir;

/// How far the database had got. It is written after each transaction and never synced, so it may lag but
/// never leads.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub log_id: u64,
    pub serial: u64,
    pub end: Position,
}

impl Mark {
    const NAME: &str = "mark";
    const MAGIC: &[u8; 8] = b"shipqmrk";

    pub fn of(head: &Head) -> Self {
        Self { log_id: head.log_id, serial: head.serial, end: head.end }
    }

    pub fn open(fs: &dyn FileSystem, dir: &Path) -> Result<Arc<dyn File>> {
        let path = dir.join(Self::NAME);
        fs.open(&path, Open::Create).during("create", &path)
    }

    pub fn write(&self, file: &dyn File) -> io::Result<()> {
        let mut payload = Vec::new();
        [self.log_id, self.serial, self.end.record, self.end.offset].into_iter().for_each(|n| payload.put_u64_le(n));
        file.write_at(&[&seal(Self::MAGIC, &payload)], 0)
    }

    pub fn read(files: &SegmentDir) -> Result<Option<Self>> {
        let path = files.dir.join(Self::NAME);
        let bytes = files.bad_blocks.read_file(&path)?;
        Ok(unseal(Self::MAGIC, &bytes, &path)?.filter(|payload| payload.len() == 32).map(|mut payload| Self {
            log_id: payload.get_u64_le(),
            serial: payload.get_u64_le(),
            end: Position { record: payload.get_u64_le(), offset: payload.get_u64_le() },
        }))
    }
}

/// A copy of all the state. One is written before files are deleted, so that it and the frames that remain always
/// add up to the sources' positions, and it names no letters that are gone.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub head: Head,
    /// The entries under each of `PREFIXES`.
    sections: [Vec<Entry>; 4],
}

impl Checkpoint {
    const NAME: &str = "checkpoint";
    const MAGIC: &[u8; 8] = b"shipqckp";
    const PREFIXES: [&[u8]; 4] = [key::SEGMENTS, key::CONSUMERS, key::SOURCES, key::BUNDLES];

    pub fn take(store: &mut Store, head: Head) -> Result<Self> {
        let [segments, consumers, sources, bundles] = Self::PREFIXES.map(|prefix| store.entries(prefix));
        Ok(Self { head, sections: [segments?, consumers?, sources?, bundles?] })
    }

    /// Returns the size of the file.
    pub fn write(&self, fs: &dyn FileSystem, dir: &Path) -> Result<u64> {
        let bytes = seal(Self::MAGIC, &encode(self));
        replace_file(fs, dir, Self::NAME, &bytes)?;
        Ok(bytes.len() as u64)
    }

    pub fn read(files: &SegmentDir) -> Result<Option<Self>> {
        let path = files.dir.join(Self::NAME);
        let bytes = files.bad_blocks.read_file(&path)?;
        // Format 1 ends before the last section, which a zero byte supplies as empty.
        Ok(unseal(Self::MAGIC, &bytes, &path)?.and_then(|payload| decode(&[payload, &[0]].concat())))
    }

    /// This state, and the changes that make `store` hold it in place of its own.
    pub fn restore(self, store: &mut Store) -> Result<(State, Changes)> {
        let [segments, consumers, _, bundles] = &self.sections;
        let state = State::decode(store, self.head, segments, consumers, bundles)?;
        let mut changes = Changes::new();
        for (prefix, entries) in Self::PREFIXES.into_iter().zip(self.sections) {
            changes.extend(store.keys(prefix)?.into_iter().map(|key| ([prefix, &key].concat(), None)));
            changes.extend(entries.into_iter().map(|(key, value)| ([prefix, &key].concat(), Some(value))));
        }
        Ok((state, changes))
    }
}
