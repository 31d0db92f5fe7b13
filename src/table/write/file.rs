//! Puts each partition's row groups together as a file with the table's final schema.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::Arc;

use arrow::datatypes::Schema;
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use super::column::{ColumnChunk, Shape, writer_properties};
use super::{Partition, Writer, encode_group, row_count};
use crate::table::cells::Rows;
use crate::table::{Column, ColumnType, PartitionValue};

const MAX_CACHED_NULL_CHUNKS: usize = 1024;

/// An encoded batch whose files are ready to be written.
pub struct Encoded {
    writer: Writer,
    schema: SchemaDescriptor,
    /// The type of each column of a file, and the slot that fills it.
    columns: Vec<(ColumnType, Option<usize>)>,
    /// By type and row count: a wide table needs the same ones over and over.
    null_chunks: HashMap<(ColumnType, usize), ColumnChunk>,
}

impl Encoded {
    pub(in crate::table) fn new(writer: Writer, columns: &[(Column, Option<usize>)]) -> anyhow::Result<Self> {
        let fields: Vec<_> = columns.iter().map(|(column, _)| column.to_arrow()).collect();
        let schema = ArrowSchemaConverter::new().schema_root("table").convert(&Schema::new(fields))?;
        let columns = columns.iter().map(|(column, slot)| (column.kind, *slot)).collect();
        Ok(Self { writer, schema, columns, null_chunks: HashMap::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.writer.partitions.is_empty()
    }

    /// The next partition's file.
    pub fn next_file(&mut self) -> Option<PendingFile<'_>> {
        let (partition, content) = self.writer.partitions.pop_first()?;
        Some(PendingFile { partition, content, batch: self })
    }

    fn null_chunk(&mut self, kind: ColumnType, rows: usize) -> anyhow::Result<ColumnChunk> {
        if let Some(chunk) = self.null_chunks.get(&(kind, rows)) {
            return Ok(chunk.clone());
        }
        if self.null_chunks.len() >= MAX_CACHED_NULL_CHUNKS {
            self.null_chunks.clear();
        }
        let nothing = Rows { len: rows as u32, ..Rows::default() };
        let shape = Shape { slot: 0, kind, required: false };
        let chunk = ColumnChunk::encode(shape, &[nothing.into()], self.writer.compression)?;
        self.null_chunks.insert((kind, rows), chunk.clone());
        Ok(chunk)
    }

    fn write_group<W: Write + Send>(
        &mut self,
        file: &mut SerializedFileWriter<W>,
        rows: usize,
        mut chunks: BTreeMap<usize, ColumnChunk>,
    ) -> anyhow::Result<()> {
        let mut group = file.next_row_group()?;
        for index in 0..self.columns.len() {
            let (kind, slot) = self.columns[index];
            let chunk = match slot.and_then(|slot| chunks.remove(&slot)) {
                Some(chunk) => chunk,
                None => self.null_chunk(kind, rows)?,
            };
            chunk.append_to(&mut group, self.schema.column(index))?;
        }
        group.close()?;
        Ok(())
    }
}

/// All of a batch's rows in one partition.
pub struct PendingFile<'a> {
    /// One value for each of the partitioner's sources.
    pub partition: Vec<PartitionValue>,
    content: Partition,
    batch: &'a mut Encoded,
}

impl PendingFile<'_> {
    pub fn write(self, out: impl Write + Send) -> anyhow::Result<ParquetMetaData> {
        let Self { mut content, batch, .. } = self;
        let properties = Arc::new(writer_properties(batch.writer.compression));
        let out = std::io::BufWriter::with_capacity(256 << 10, out);
        let mut file = SerializedFileWriter::new(out, batch.schema.root_schema_ptr(), properties)?;

        for group in std::mem::take(&mut content.groups) {
            let mut chunks = BTreeMap::new();
            for (slot, (extent, metadata)) in group.chunks {
                chunks.insert(slot, ColumnChunk { bytes: batch.writer.spool.read(extent)?.into(), metadata });
            }
            batch.write_group(&mut file, group.rows, chunks)?;
        }
        let pieces = content.take_waiting(&batch.writer.spool)?;
        if !pieces.is_empty() {
            let chunks = encode_group(&batch.writer.shapes, &pieces, batch.writer.compression)?;
            batch.write_group(&mut file, row_count(&pieces), chunks)?;
        }
        let metadata = file.finish()?;
        file.flush()?;
        Ok(metadata)
    }
}
