//! A file that a search will read.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float64Array, Int32Array, Int64Array,
    StringArray,
};
use iceberg::spec::{
    DataContentType, DataFileFormat, Literal, ManifestEntry, ManifestFile, PrimitiveLiteral, Struct, TableMetadata,
    Transform, Type,
};

use crate::destination::iceberg::catalog::Table;
use crate::destination::iceberg::read::ParquetFile;

pub enum Content {
    Rows,
    /// Deletes, perhaps all in one data file.
    Positions {
        only_in: Option<String>,
    },
    /// Deletes, by the values of these columns.
    Equalities {
        ids: Vec<i32>,
    },
}

/// A manifest's entry without its statistics, which would take gigabytes for all the files of a large table.
pub struct Planned {
    pub location: String,
    pub content: Content,
    pub sequence_number: i64,
    format: DataFileFormat,
    size: u64,
    spec_id: i32,
    partition: Struct,
}

impl Planned {
    pub fn new(manifest: &ManifestFile, entry: &ManifestEntry) -> Self {
        let file = &entry.data_file;
        Planned {
            location: file.file_path().to_owned(),
            content: match file.content_type() {
                DataContentType::Data => Content::Rows,
                DataContentType::PositionDeletes => Content::Positions { only_in: file.referenced_data_file() },
                DataContentType::EqualityDeletes => {
                    Content::Equalities { ids: file.equality_ids().unwrap_or_default() }
                }
            },
            sequence_number: entry.sequence_number.unwrap_or(manifest.sequence_number),
            format: file.file_format(),
            size: file.file_size_in_bytes(),
            spec_id: manifest.partition_spec_id,
            partition: file.partition().clone(),
        }
    }

    pub async fn open(&self, table: &Table) -> Result<ParquetFile> {
        let Planned { location, format, size, .. } = self;
        ensure!(*format == DataFileFormat::Parquet, "{location} is a file of type {format}; search reads only Parquet");
        let mut file = ParquetFile::open(table, location, *size).await?;
        file.constants = self.constants(&table.metadata)?;
        Ok(file)
    }

    /// What stands in for a column that the file lacks: its partition value, as in a table that came from Hive,
    /// or else the column's initial default.
    fn constants(&self, table: &TableMetadata) -> Result<HashMap<i32, ArrayRef>> {
        let fields = table.partition_spec_by_id(self.spec_id).into_iter().flat_map(|spec| spec.fields());
        let identities = fields.zip(self.partition.iter()).filter(|(field, _)| field.transform == Transform::Identity);
        let identities: HashMap<_, _> = identities.map(|(field, value)| (field.source_id, value)).collect();
        let mut constants = HashMap::new();
        for column in table.current_schema().as_struct().fields() {
            let value = identities.get(&column.id).copied().unwrap_or(column.initial_default.as_ref());
            if let Some(Literal::Primitive(value)) = value {
                constants.insert(column.id, array_of(value, &column.field_type)?);
            }
        }
        Ok(constants)
    }

    /// Whether this is a delete file that applies to `data`.
    pub fn applies_to(&self, table: &Table, data: &Planned) -> bool {
        let same_partition = (self.spec_id, &self.partition) == (data.spec_id, &data.partition);
        match &self.content {
            Content::Rows => false,
            Content::Positions { only_in } => {
                let may_name_it = only_in.as_ref().is_none_or(|location| *location == data.location);
                data.sequence_number <= self.sequence_number && same_partition && may_name_it
            }
            Content::Equalities { .. } => {
                let global = table.metadata.partition_spec_by_id(self.spec_id).is_some_and(|s| s.is_unpartitioned());
                data.sequence_number < self.sequence_number && (global || same_partition)
            }
        }
    }
}

/// One value, as a Parquet file would give it.
fn array_of(value: &PrimitiveLiteral, kind: &Type) -> Result<ArrayRef> {
    let kind = iceberg::arrow::type_to_arrow_type(kind)?;
    let plain: ArrayRef = match value {
        PrimitiveLiteral::Boolean(value) => Arc::new(BooleanArray::from(vec![*value])),
        PrimitiveLiteral::Int(value) => Arc::new(Int32Array::from(vec![*value])),
        PrimitiveLiteral::Long(value) => Arc::new(Int64Array::from(vec![*value])),
        PrimitiveLiteral::Float(value) => Arc::new(Float64Array::from(vec![f64::from(value.0)])),
        PrimitiveLiteral::Double(value) => Arc::new(Float64Array::from(vec![value.0])),
        PrimitiveLiteral::String(value) => Arc::new(StringArray::from(vec![value.as_str()])),
        PrimitiveLiteral::Int128(value) => Arc::new(Decimal128Array::from(vec![*value]).with_data_type(kind.clone())),
        PrimitiveLiteral::UInt128(value) => {
            Arc::new(FixedSizeBinaryArray::try_from_iter([value.to_be_bytes()].iter())?)
        }
        PrimitiveLiteral::Binary(value) => return Ok(Arc::new(BinaryArray::from_vec(vec![value.as_slice()]))),
        other => bail!("{other:?} is not a value"),
    };
    Ok(arrow::compute::cast(&plain, &kind)?)
}
