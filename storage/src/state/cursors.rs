//! A copy of the part of the state that the frames can't repeat. It follows each change at once and is never synced,
//! so it costs next to nothing, and is exact unless the power is cut too.

use serde::{Deserialize, Serialize};

use super::{Consumers, Head, State};
use crate::codec::{decode, encode, seal, unseal};
use crate::error::Result;
use crate::fs::write_file;
use crate::letters::shelf::Bundles;
use crate::log::segment::SegmentDir;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Cursors {
    pub head: Head,
    pub consumers: Consumers,
    pub bundles: Bundles,
}

impl Cursors {
    /// Written in turn, so that a crash in the middle of one leaves the other.
    pub const NAMES: [&str; 2] = ["cursors.0", "cursors.1"];
    const MAGIC: &[u8; 8] = b"shipqcur";

    pub fn of(state: &State) -> Self {
        Self { head: state.head.clone(), consumers: state.consumers.clone(), bundles: state.bundles.clone() }
    }

    pub fn write(&self, files: &SegmentDir, name: &str) -> Result<()> {
        write_file(&*files.fs, &files.dir.join(name), &seal(Self::MAGIC, &encode(self))).map(drop)
    }

    /// The copies that are sound.
    pub fn read(files: &SegmentDir) -> Result<Vec<Self>> {
        let read = |name: &&str| {
            let path = files.dir.join(name);
            Ok(unseal(Self::MAGIC, &files.bad_blocks.read_file(&path)?, &path)?.and_then(decode))
        };
        Self::NAMES.iter().map(read).filter_map(Result::transpose).collect()
    }
}
