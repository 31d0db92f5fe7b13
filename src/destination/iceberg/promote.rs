//! Partition values from before their column was widened, from `int` to `long` or from `float` to `double`.
//!
//! A manifest keeps the type that it was written with. Left so, one partition would pass for two, and a delete
//! would miss the older files.

use anyhow::Result;
use iceberg::spec::{
    DataFile, DataFileBuilder, Literal, PartitionField, PrimitiveLiteral, PrimitiveType, Struct, TableMetadata,
};

/// `file`, with partition values of the types that their columns have now.
pub fn partition(table: &TableMetadata, spec_id: i32, file: DataFile) -> Result<DataFile> {
    let Some(spec) = table.partition_spec_by_id(spec_id) else { return Ok(file) };
    let values = || spec.fields().iter().zip(file.partition().iter());
    if values().all(|(field, value)| widened(table, field, value).is_none()) {
        return Ok(file);
    }
    let partition = values().map(|(field, value)| widened(table, field, value).or_else(|| value.cloned())).collect();
    with_partition(&file, spec_id, partition)
}

fn widened(table: &TableMetadata, field: &PartitionField, value: Option<&Literal>) -> Option<Literal> {
    let kind = field.transform.result_type(&table.current_schema().field_by_id(field.source_id)?.field_type).ok()?;
    match (value?, kind.as_primitive_type()?) {
        (Literal::Primitive(PrimitiveLiteral::Int(value)), PrimitiveType::Long) => Some(Literal::long(*value)),
        (Literal::Primitive(PrimitiveLiteral::Float(value)), PrimitiveType::Double) => Some(Literal::double(value.0)),
        _ => None,
    }
}

/// The iceberg crate has no way to change one field.
fn with_partition(file: &DataFile, spec_id: i32, partition: Struct) -> Result<DataFile> {
    let mut copy = DataFileBuilder::default();
    copy.partition(partition)
        .partition_spec_id(spec_id)
        .content(file.content_type())
        .file_path(file.file_path().to_owned())
        .file_format(file.file_format())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .key_metadata(file.key_metadata().map(Vec::from))
        .split_offsets(file.split_offsets().map(Vec::from))
        .equality_ids(file.equality_ids())
        .first_row_id(file.first_row_id())
        .referenced_data_file(file.referenced_data_file())
        .content_offset(file.content_offset())
        .content_size_in_bytes(file.content_size_in_bytes());
    if let Some(id) = file.sort_order_id() {
        copy.sort_order_id(id);
    }
    Ok(copy.build()?)
}
