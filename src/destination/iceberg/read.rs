//! Reading a table's Parquet files, one row group in memory at a time, with columns found by field id.

use std::collections::HashMap;
use std::time::SystemTime;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::DataType;
use iceberg::spec::{NameMapping, TableMetadata};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader};
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::BasicTypeInfo;

use super::catalog::Table;
use crate::search::{read_footer, read_group};
use crate::store::{Entry, Store};

pub struct ParquetFile {
    store: Store,
    entry: Entry,
    metadata: ArrowReaderMetadata,
    /// The position of each top-level column.
    positions: HashMap<i32, usize>,
    /// For columns that the file lacks, the one value that all its rows have.
    pub constants: HashMap<i32, ArrayRef>,
}

impl ParquetFile {
    pub async fn open(table: &Table, location: &str, size: u64) -> Result<Self> {
        let (store, key) = table.files.object(location)?;
        let entry = Entry { key, size, modified: SystemTime::UNIX_EPOCH };
        let footer = Box::pin(read_footer(&store, &entry))
            .await
            .with_context(|| format!("cannot read {location} as Parquet"))?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(footer.into(), options)?;
        let columns = metadata.parquet_schema().root_schema().get_fields().iter().map(|field| field.get_basic_info());
        let id = |info: &BasicTypeInfo| {
            if info.has_id() { Some(info.id()) } else { mapped_id(&table.metadata, info.name()) }
        };
        let positions = columns.enumerate().filter_map(|(position, info)| Some((id(info)?, position))).collect();
        Ok(ParquetFile { store, entry, metadata, positions, constants: HashMap::new() })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub async fn read_group(&self, index: usize) -> Result<ParquetRecordBatchReader> {
        Box::pin(read_group(&self.store, &self.entry, &self.metadata, index)).await
    }

    /// What the column was called when the file was written.
    pub fn stored_name(&self, id: i32) -> Option<&str> {
        Some(self.metadata.schema().fields().get(*self.positions.get(&id)?)?.name())
    }

    pub fn field_ids(&self) -> impl Iterator<Item = i32> {
        self.positions.keys().copied()
    }

    pub fn has(&self, id: i32) -> bool {
        self.positions.contains_key(&id) || self.constants.contains_key(&id)
    }

    /// A column of a batch from [`Self::read_group`], of the type that the file has for it.
    pub fn stored(&self, batch: &RecordBatch, id: i32) -> Result<Option<ArrayRef>> {
        if let Some(position) = self.positions.get(&id) {
            return Ok(batch.columns().get(*position).cloned());
        }
        let repeated = |value| arrow::compute::take(value, &UInt32Array::from_value(0, batch.num_rows()), None);
        Ok(self.constants.get(&id).map(|value| repeated(value.as_ref())).transpose()?)
    }

    /// The same as `kind`, to which the column may have been widened since. All NULL if the file lacks it.
    pub fn column(&self, batch: &RecordBatch, id: i32, kind: &DataType) -> Result<ArrayRef> {
        let Some(stored) = self.stored(batch, id)? else { return Ok(new_null_array(kind, batch.num_rows())) };
        let exact = arrow::compute::CastOptions { safe: false, ..Default::default() };
        Ok(arrow::compute::cast_with_options(&stored, kind, &exact)?)
    }
}

/// The id of a column in a file that was imported without ids.
fn mapped_id(table: &TableMetadata, name: &str) -> Option<i32> {
    let mapping: NameMapping = serde_json::from_str(table.properties().get("schema.name-mapping.default")?).ok()?;
    mapping.fields().iter().find(|field| field.names().iter().any(|known| known == name))?.field_id()
}
