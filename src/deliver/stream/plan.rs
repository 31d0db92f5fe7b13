//! What an intent keeps of a round, so that after a crash it is sent as the same requests.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shipq_storage::{Position, Range, RecordId};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Where each part of `batch.size` raw bytes ends.
    pub cuts: Vec<Position>,
    /// A part that encodes to more than this is sent as several requests.
    pub request_bytes: usize,
    pub transaction: Option<String>,
    /// Records that the transaction leaves out. They are stored before its commit, or a crash just after the commit
    /// would lose their dead letters.
    pub refusals: Vec<(RecordId, Option<Arc<str>>)>,
}

impl Plan {
    pub fn parts(&self, start: Position) -> impl Iterator<Item = Range> {
        self.cuts.iter().scan(start, |start, &end| Some(Range::new(std::mem::replace(start, end), end)))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).context("cannot read the plan of the batch in flight")
    }
}
