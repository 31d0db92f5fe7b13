//! Framing a sample as the source would frame a finished file, with no state.

use anyhow::Result;
use shipq_storage::{Block, Origin};

use super::Options;
use super::batch::Batch;
use super::content::{Content, Packing};
use super::disk::Now;
use super::frame::Records;
use super::read::{Stop, Turn};
use super::track::{Checkpoint, Compression, Trail};

impl Options {
    /// Hands the records of `sample` to `each`. They have `origin`, with this source's format.
    pub fn frame_sample(
        &self,
        sample: Vec<u8>,
        origin: Origin,
        mut each: impl FnMut(Block) -> Result<()>,
    ) -> Result<()> {
        let origin = Origin { format: self.format().code(), ..origin };
        let compressed = self.compression != Compression::None && Packing::of(&sample).is_some();
        let saved = Checkpoint { compressed, size: sample.len() as u64, ..Checkpoint::default() };
        let mut trail = Trail { saved, content: Some(Content::new(Box::new(sample), compressed)), ..Trail::default() };
        let (reading, now) = (self.reading(true), Now::read());
        loop {
            let (mut batch, mut records) = (Batch::default(), Records::default());
            let mut turn = Turn {
                reading: &reading,
                now,
                chunk_bytes: 1 << 20,
                superseded: false,
                batch: &mut batch,
                records: &mut records,
            };
            let outcome = turn.take(&mut trail)?;
            batch.add_decoded(&origin, outcome.data, &records, outcome.codec);
            batch.to_blocks(now.wall).into_iter().try_for_each(&mut each)?;
            if outcome.stop != Stop::More {
                return Ok(());
            }
        }
    }
}
