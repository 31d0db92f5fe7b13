//! Encodes one column of one row group, apart from any file.

use std::io::Write;
use std::sync::Arc;

use anyhow::Context;
use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{self, Encoding, GzipLevel, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::ColumnDescPtr;

use super::dictionary;
use crate::table::cells::{Cells, Piece};
use crate::table::{ColumnType, Compression};

/// An array is handed to the writer once it has this many rows or bytes, while it is still in the cache.
const SLICE_ROWS: u32 = 2048;
const SLICE_BYTES: usize = 256 << 10;
const PAGE_BYTES: usize = 256 << 10;
pub const DICTIONARY_BYTES: usize = 256 << 10;
const SAMPLE_VALUES: usize = 2048;
/// As in archives: the default, 6, is much slower for slightly smaller files.
pub const GZIP_LEVEL: u32 = 3;

/// The settings of every Parquet file that shipq writes.
pub fn writer_properties(compression: Compression) -> WriterProperties {
    properties(compression).build()
}

pub fn codec(compression: Compression) -> basic::Compression {
    match compression {
        Compression::Zstd => basic::Compression::ZSTD(ZstdLevel::default()),
        Compression::Snappy => basic::Compression::SNAPPY,
        Compression::Gzip => basic::Compression::GZIP(GzipLevel::try_new(GZIP_LEVEL).expect("a valid level")),
        Compression::None => basic::Compression::UNCOMPRESSED,
    }
}

fn properties(compression: Compression) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(codec(compression))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
}

/// What decides a column's pages. Its name and id appear only in a file's footer.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub slot: usize,
    pub kind: ColumnType,
    pub required: bool,
}

/// A finished column chunk. The offsets in `metadata` count from the start of `bytes`.
#[derive(Clone)]
pub struct ColumnChunk {
    pub bytes: Bytes,
    pub metadata: ColumnChunkMetaData,
}

impl ColumnChunk {
    pub fn encode(shape: Shape, pieces: &[Piece], compression: Compression) -> anyhow::Result<Self> {
        let mut slices = slices(shape, pieces).peekable();
        let schema = Arc::new(Schema::new(vec![Field::new("", shape.kind.to_arrow(), !shape.required)]));
        let repeats = slices.peek().is_some_and(|(cells, _)| repeats(cells));
        if dictionary::takes(shape.kind) && (repeats || is_sparse(shape, pieces)) {
            let descriptor = ArrowSchemaConverter::new().convert(&schema)?.column(0);
            if let Some(chunk) = dictionary::encode(shape, descriptor, pieces, compression)? {
                return Ok(chunk);
            }
        }
        let properties = match (repeats, shape.kind) {
            (true, _) => properties(compression),
            (false, ColumnType::Int | ColumnType::Long | ColumnType::Timestamp) => {
                properties(compression).set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED)
            }
            (false, _) => properties(compression).set_dictionary_enabled(false),
        };
        let properties = properties.set_max_row_group_row_count(None).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);

        let mut bytes = Vec::new();
        let mut writer = ArrowWriter::try_new_with_options(&mut bytes, schema.clone(), options)?;
        for (cells, len) in slices {
            writer.write(&RecordBatch::try_new(schema.clone(), vec![cells.into_array(shape.kind, len as usize)?])?)?;
        }
        let metadata = writer.close()?.row_groups().first().context("a row group has no rows")?.column(0).clone();
        Ok(Self { bytes: bytes.into(), metadata })
    }

    /// Copies the chunk into a file, as the column that `descriptor` names.
    pub fn append_to<W: Write + Send>(
        &self,
        group: &mut SerializedRowGroupWriter<'_, W>,
        descriptor: ColumnDescPtr,
    ) -> anyhow::Result<()> {
        let old = &self.metadata;
        let mut metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(old.compression())
            .set_encodings_mask(*old.encodings_mask())
            .set_total_compressed_size(old.compressed_size())
            .set_total_uncompressed_size(old.uncompressed_size())
            .set_num_values(old.num_values())
            .set_data_page_offset(old.data_page_offset())
            .set_dictionary_page_offset(old.dictionary_page_offset());
        if let Some(statistics) = old.statistics() {
            metadata = metadata.set_statistics(statistics.clone());
        }
        // Readers prune by dictionary only when these show that every page uses it.
        if let Some(pages) = old.page_encoding_stats() {
            metadata = metadata.set_page_encoding_stats(pages.clone());
        }
        let closed = ColumnCloseResult {
            bytes_written: old.compressed_size() as u64,
            rows_written: old.num_values() as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(group.append_column(&self.bytes, closed)?)
    }
}

/// The column's cells and their row count, in slices of a useful size.
fn slices(shape: Shape, pieces: &[Piece]) -> impl Iterator<Item = (Cells, u32)> {
    let mut pieces = pieces.iter();
    std::iter::from_fn(move || {
        let (mut cells, mut len) = (Cells::new(shape.kind), 0);
        for piece in pieces.by_ref() {
            if let Some(source) = piece.rows.slots.get(&shape.slot) {
                cells.extend(source, piece.range.clone(), len);
            }
            len += piece.range.len() as u32;
            if len >= SLICE_ROWS || cells.data_len() >= SLICE_BYTES {
                break;
            }
        }
        (len > 0).then_some((cells, len))
    })
}

fn is_sparse(shape: Shape, pieces: &[Piece]) -> bool {
    let count = |piece: &Piece| Some(piece.rows.slots.get(&shape.slot)?.count_in(&piece.range));
    pieces.iter().filter_map(count).sum::<usize>() * 8 < super::row_count(pieces)
}

/// Whether values recur often enough for a dictionary to pay.
fn repeats(cells: &Cells) -> bool {
    let sample = cells.values().take(SAMPLE_VALUES);
    let size = sample.len();
    sample.collect::<hashbrown::HashSet<_>>().len() * 2 <= size
}
