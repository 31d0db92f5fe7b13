//! From rows to Parquet files, one a partition, in one pass and bounded memory.
//!
//! Rows are buffered up to a limit. Then a partition with enough of them gets a row group, whose compressed
//! columns go to a spool, and the others spill their rows there as they are. Files are put together last,
//! so their schema is the batch's final one: a column that came late is NULL in the earlier row groups.

mod column;
mod dictionary;
mod file;
mod spool;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parquet::file::metadata::ColumnChunkMetaData;

use self::column::ColumnChunk;
pub use self::column::{Shape, writer_properties};
pub use self::file::{Encoded, PendingFile};
use self::spool::{Extent, Spool};
use super::cells::{Piece, Rows};
use super::{Compression, PartitionValue};

/// How much is held in memory, and so the size of a row group before compression.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub buffer_bytes: usize,
    /// With less than this, a partition spills and waits for more rather than write a tiny row group.
    pub min_group_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { buffer_bytes: 40 << 20, min_group_bytes: 4 << 20 }
    }
}

/// Row groups with fewer rows are not worth starting threads for.
const PARALLEL_ROWS: usize = 8192;

/// Each partition's rows in a run that is sorted by partition.
pub type Runs = Vec<(Vec<PartitionValue>, Range<u32>)>;

struct SpooledGroup {
    rows: usize,
    chunks: BTreeMap<usize, (Extent, ColumnChunkMetaData)>,
}

/// One file's rows, oldest first.
#[derive(Default)]
struct Partition {
    groups: Vec<SpooledGroup>,
    spilled: Vec<Extent>,
    buffered: Vec<Piece>,
    /// The size of `spilled` and `buffered`.
    waiting_bytes: usize,
}

impl Partition {
    /// Takes the rows that are in no row group yet.
    fn take_waiting(&mut self, spool: &Spool) -> anyhow::Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for extent in self.spilled.drain(..) {
            let (rows, _): (Rows, _) = bincode::decode_from_slice(&spool.read(extent)?, bincode::config::legacy())?;
            pieces.push(rows.into());
        }
        pieces.append(&mut self.buffered);
        self.waiting_bytes = 0;
        Ok(pieces)
    }

    fn spill(&mut self, spool: &mut Spool) -> anyhow::Result<()> {
        let rows = Rows::concat(&std::mem::take(&mut self.buffered));
        self.spilled.push(spool.append(&bincode::encode_to_vec(rows, bincode::config::legacy())?)?);
        self.waiting_bytes = self.spilled.iter().map(|extent| extent.len).sum();
        Ok(())
    }
}

/// Collects a batch's rows by partition.
pub struct Writer {
    limits: Limits,
    compression: Compression,
    spool: Spool,
    /// The slots that have had a value.
    shapes: BTreeMap<usize, Shape>,
    partitions: BTreeMap<Vec<PartitionValue>, Partition>,
    buffered_bytes: usize,
}

impl Writer {
    pub fn new(scratch: Arc<File>, compression: Compression, limits: Limits) -> Self {
        let spool = Spool::new(scratch);
        Self { limits, compression, spool, shapes: BTreeMap::new(), partitions: BTreeMap::new(), buffered_bytes: 0 }
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }

    pub fn has_values_for(&self, slot: usize) -> bool {
        self.shapes.contains_key(&slot)
    }

    pub fn push(&mut self, rows: Rows, runs: Runs, shapes: &[Shape]) -> anyhow::Result<()> {
        self.shapes.extend(shapes.iter().map(|shape| (shape.slot, *shape)));
        let bytes = rows.memory() + runs.len() * size_of::<Piece>();
        let rows = Arc::new(rows);
        for (key, range) in runs {
            let partition = self.partitions.entry(key).or_default();
            partition.waiting_bytes += bytes * range.len() / rows.len as usize;
            partition.buffered.push(Piece { rows: rows.clone(), range });
        }
        self.buffered_bytes += bytes;
        if self.buffered_bytes >= self.limits.buffer_bytes { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        for partition in self.partitions.values_mut().filter(|partition| !partition.buffered.is_empty()) {
            if partition.waiting_bytes < self.limits.min_group_bytes {
                partition.spill(&mut self.spool)?;
                continue;
            }
            let pieces = partition.take_waiting(&self.spool)?;
            let mut chunks = BTreeMap::new();
            for (slot, chunk) in encode_group(&self.shapes, &pieces, self.compression)? {
                chunks.insert(slot, (self.spool.append(&chunk.bytes)?, chunk.metadata));
            }
            partition.groups.push(SpooledGroup { rows: row_count(&pieces), chunks });
        }
        self.buffered_bytes = 0;
        Ok(())
    }
}

fn row_count(pieces: &[Piece]) -> usize {
    pieces.iter().map(|piece| piece.range.len()).sum()
}

/// Encodes the columns that have a value in `pieces`, on every core if there are enough rows.
fn encode_group(
    shapes: &BTreeMap<usize, Shape>,
    pieces: &[Piece],
    compression: Compression,
) -> anyhow::Result<BTreeMap<usize, ColumnChunk>> {
    let size = |shape: &Shape| Some(pieces.iter().find_map(|piece| piece.rows.slots.get(&shape.slot))?.data_len());
    let mut jobs: Vec<(usize, Shape)> = shapes.values().filter_map(|shape| Some((size(shape)?, *shape))).collect();
    // Largest first, so that the threads finish together.
    jobs.sort_by_key(|(size, _)| std::cmp::Reverse(*size));

    let next = AtomicUsize::new(0);
    let work = || {
        std::iter::from_fn(|| jobs.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(|(_, shape)| Ok((shape.slot, ColumnChunk::encode(*shape, pieces, compression)?)))
            .collect::<anyhow::Result<BTreeMap<_, _>>>()
    };
    let threads = if row_count(pieces) < PARALLEL_ROWS { 1 } else { jobs.len().min(crate::host::threads()) };
    std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let mut chunks = work()?;
        for other in others {
            chunks.append(&mut other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(chunks)
    })
}
