//! Searching one Parquet file: its footer first, then only the row groups that can hold a match.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::Search;
use super::prune::{Bounds, bounds_in, may_hold};
use crate::stop::runtime;
use crate::store::{Entry, Store};

/// Enough for most footers, so that one request does.
const TAIL_BYTES: u64 = 64 << 10;
const BATCH_ROWS: i64 = 2048;
const BATCH_BYTES: i64 = 4 << 20;

/// A column whose one value is in the file's path.
pub struct PathValue<'a> {
    pub name: &'a str,
    pub value: Option<Cow<'a, str>>,
    /// Text is not looked for in a formatted time.
    pub is_time: bool,
}

/// The error is a [`ParquetError`] if the fault is in the file and not in the store.
pub async fn read_footer(store: &Store, file: &Entry) -> Result<ParquetMetaData> {
    let too_short = || ParquetError::EOF("the file is cut short".into());
    let mut tail = store.get_range(&file.key, file.size.saturating_sub(TAIL_BYTES)..file.size).await?;
    let length = FooterTail::try_new(tail.last_chunk().ok_or_else(too_short)?)?.metadata_length();
    let length = length + FOOTER_SIZE;
    if length > tail.len() {
        let start = file.size.checked_sub(length as u64).ok_or_else(too_short)?;
        tail = store.get_range(&file.key, start..file.size).await?;
    }
    Ok(ParquetMetaDataReader::decode_metadata(&tail[tail.len() - length..tail.len() - FOOTER_SIZE])?)
}

pub async fn read_group(
    store: &Store,
    file: &Entry,
    metadata: &ArrowReaderMetadata,
    index: usize,
) -> Result<ParquetRecordBatchReader> {
    let group = metadata.metadata().row_group(index);
    let window = Window::read(store, file, group).await?;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(window, metadata.clone());
    Ok(reader.with_row_groups(vec![index]).with_batch_size(batch_rows(group)).build()?)
}

/// Long lines compress so well that a fixed number of rows could take gigabytes once decoded.
fn batch_rows(group: &RowGroupMetaData) -> usize {
    let sizes =
        group.columns().iter().map(|c| c.uncompressed_size().max(c.unencoded_byte_array_data_bytes().unwrap_or(0)));
    let row_bytes = sizes.fold(0, i64::saturating_add) / group.num_rows().max(1);
    (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS) as usize
}

impl Search {
    /// Outputs the rows of a file that match. Breaks once the limit is reached.
    pub fn scan_file(&mut self, store: &Store, file: &Entry, path: &[PathValue<'_>]) -> Result<ControlFlow<()>> {
        if !self.may_match(path, None) {
            self.note_files(0, 1);
            return Ok(ControlFlow::Continue(()));
        }
        let footer = Arc::new(runtime().block_on(read_footer(store, file))?);
        let groups: Vec<_> =
            footer.row_groups().iter().enumerate().filter(|(_, group)| self.may_match(path, Some(group))).collect();
        self.note_files(u64::from(!groups.is_empty()), u64::from(groups.is_empty()));

        let metadata =
            ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let unsearched = path.iter().find(|level| level.is_time).map(|level| level.name);
        for (index, _) in groups {
            for batch in runtime().block_on(read_group(store, file, &metadata, index))? {
                if self.push_except(&with_path_values(batch?, path)?, unsearched)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn may_match(&self, path: &[PathValue<'_>], group: Option<&RowGroupMetaData>) -> bool {
        self.may_match_within(|field: &str| match (path.iter().find(|level| field.starts_with(level.name)), group) {
            (Some(level), _) if level.name == field => level.value.as_deref().map_or(Bounds::Absent, Bounds::Only),
            (None, Some(group)) => bounds_in(group, field),
            _ => Bounds::Unknown,
        })
    }

    /// Whether any of some rows can match. `bounds` tells about a field of theirs.
    pub fn may_match_within<'a>(&self, bounds: impl Fn(&str) -> Bounds<'a>) -> bool {
        let in_time = match bounds(&self.time_column) {
            Bounds::Times(first_us, last_us) => self.query.overlaps(first_us, last_us),
            _ => true,
        };
        in_time && self.query.filter.as_ref().is_none_or(|filter| may_hold(filter.root(), &bounds))
    }
}

fn with_path_values(batch: RecordBatch, path: &[PathValue<'_>]) -> Result<RecordBatch> {
    let (schema, mut arrays, rows) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    for level in path.iter().filter(|level| schema.index_of(level.name).is_err()) {
        fields.push(Arc::new(Field::new(level.name, DataType::Utf8, true)));
        arrays.push(Arc::new(StringArray::from(vec![level.value.as_deref(); rows])));
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// The part of a file that holds one row group, fetched in one request.
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    async fn read(store: &Store, file: &Entry, group: &RowGroupMetaData) -> Result<Self> {
        let (mut start, mut end) = (file.size, 0);
        for chunk in group.columns() {
            let first = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()))?;
            (start, end) = (start.min(first), end.max(first + u64::try_from(chunk.compressed_size())?));
        }
        Ok(Self { start, bytes: store.get_range(&file.key, start..end.min(file.size)).await? })
    }

    fn offset(&self, position: u64) -> parquet::errors::Result<u64> {
        position.checked_sub(self.start).ok_or_else(|| ParquetError::General("a page is outside its row group".into()))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.remaining() as u64
    }
}

impl ChunkReader for Window {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.bytes.get_read(self.offset(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes.get_bytes(self.offset(start)?, length)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::ArrayRef;
    use parquet::arrow::ArrowWriter;

    use super::*;

    #[test]
    fn long_rows_are_decoded_a_few_at_a_time() {
        let rows_at_once = |bytes: usize| {
            let texts: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(bytes); 10]));
            let batch = RecordBatch::try_from_iter([("a", texts)]).unwrap();
            let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
            writer.write(&batch).unwrap();
            batch_rows(writer.close().unwrap().row_group(0))
        };
        assert_eq!([100, 500_000].map(rows_at_once), [2048, 8]);
    }
}
