//! Between Iceberg's schema and our columns: creating a table, adding columns, and telling what we can't write.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use iceberg::spec::{
    FormatVersion, NestedField, NestedFieldRef, PrimitiveType, Schema, TableMetadata, Transform, Type,
    UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};

use super::catalog::{Change, NewTable};
use crate::table::{Column, ColumnType, PartitionBy, RECEIVED, TIME, TableConfig, fold_case};

pub const CREATED_BY_US: &str = "shipq.created";

const PLAIN_TYPES: [(ColumnType, PrimitiveType); 10] = [
    (ColumnType::String, PrimitiveType::String),
    (ColumnType::Bool, PrimitiveType::Boolean),
    (ColumnType::Int, PrimitiveType::Int),
    (ColumnType::Long, PrimitiveType::Long),
    (ColumnType::Float, PrimitiveType::Float),
    (ColumnType::Double, PrimitiveType::Double),
    (ColumnType::Date, PrimitiveType::Date),
    (ColumnType::Timestamp, PrimitiveType::Timestamptz),
    (ColumnType::LocalTimestamp, PrimitiveType::Timestamp),
    (ColumnType::Binary, PrimitiveType::Binary),
];

pub fn column_type(kind: &Type) -> ColumnType {
    match kind.as_primitive_type() {
        Some(&PrimitiveType::Decimal { precision: precision @ 1..=38, scale }) if scale <= precision => {
            ColumnType::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        kind => {
            PLAIN_TYPES.iter().find(|(_, known)| Some(known) == kind).map_or(ColumnType::Unsupported, |pair| pair.0)
        }
    }
}

fn new_field(id: i32, column: &Column) -> Result<NestedFieldRef> {
    let kind = match column.kind {
        ColumnType::Decimal { precision, scale } => {
            PrimitiveType::Decimal { precision: precision.into(), scale: scale.into() }
        }
        kind => {
            let found = PLAIN_TYPES.iter().find(|(known, _)| *known == kind);
            found.with_context(|| format!("column {} has no Iceberg type", column.name))?.1.clone()
        }
    };
    Ok(Arc::new(NestedField::optional(id, &column.name, Type::Primitive(kind))))
}

/// The table's columns, then the names that no new column may take: nested fields (`a.b`) and partition fields.
pub fn columns(table: &TableMetadata) -> Vec<Column> {
    let schema = table.current_schema();
    let column = |field: &NestedFieldRef| Column {
        name: field.name.clone(),
        kind: column_type(&field.field_type),
        id: Some(field.id),
        required: field.required,
    };
    let mut columns: Vec<_> = schema.as_struct().fields().iter().map(column).collect();
    let mut taken: HashSet<_> = columns.iter().map(|column| fold_case(&column.name)).collect();
    let partitions = table.partition_specs_iter().flat_map(|spec| spec.fields()).map(|field| &field.name);
    let reserved =
        schema.field_id_to_name_map().values().chain(partitions).filter(|name| taken.insert(fold_case(name)));
    columns.extend(reserved.map(|name| Column::new(name, ColumnType::Unsupported)));
    columns
}

/// The change that adds those of `wanted` that the table lacks, if any.
pub fn add_columns(table: &TableMetadata, wanted: &[Column]) -> Result<Option<Change>> {
    let mut taken: HashSet<_> = columns(table).iter().map(|column| fold_case(&column.name)).collect();
    let missing = wanted.iter().filter(|column| taken.insert(fold_case(&column.name)));
    let fields = (table.last_column_id() + 1..).zip(missing).map(|(id, column)| new_field(id, column));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    if fields.is_empty() {
        return Ok(None);
    }
    let schema_id = table.schemas_iter().map(|schema| schema.schema_id()).max().unwrap_or(0) + 1;
    let builder = Schema::clone(table.current_schema()).into_builder();
    let schema = builder.with_schema_id(schema_id).with_fields(fields).build()?;
    Ok(Some(Change {
        requirements: vec![
            TableRequirement::UuidMatch { uuid: table.uuid() },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        ],
        // -1 is the protocol's "the schema just added".
        updates: vec![TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }],
    }))
}

/// The built-in field whose time partitions a new table.
pub fn partition_time(config: &TableConfig) -> &'static str {
    if config.partition.by == PartitionBy::Received { RECEIVED } else { TIME }
}

pub fn new_table(config: &TableConfig, location: Option<String>, own: &[(String, String)]) -> Result<NewTable> {
    let columns = config.initial_columns();
    let fields = (1..).zip(&columns).map(|(id, column)| new_field(id, column)).collect::<Result<Vec<_>>>()?;
    let schema = Schema::builder().with_fields(fields).build()?;
    let partition = &config.partition;
    let mut sources = Vec::new();
    match partition.by {
        PartitionBy::None => {}
        _ if partition.is_utc_day() => sources.push((partition_time(config).to_owned(), Transform::Day)),
        _ => sources.push((partition.column.clone(), Transform::Identity)),
    }
    sources.extend(partition.field_names().into_iter().map(|name| (name, Transform::Identity)));
    let mut spec = UnboundPartitionSpec::builder();
    for (source, transform) in sources {
        let field = schema.field_by_name(&source).with_context(|| format!("no column {source} to partition by"))?;
        let name = if transform == Transform::Day { format!("{source}_day") } else { avro_name(&source) };
        spec = spec.add_partition_field(field.id, name, transform)?;
    }
    let defaults = [
        (CREATED_BY_US, "true"),
        ("write.metadata.delete-after-commit.enabled", "true"),
        ("write.metadata.previous-versions-max", "20"),
        ("write.parquet.compression-codec", "zstd"),
    ];
    let mut properties: HashMap<_, _> = defaults.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    properties.extend(own.iter().cloned());
    ensure!(properties.remove("format-version").is_none_or(|v| v == "2"), "new tables have format version 2");
    Ok(NewTable { location, schema, spec: spec.build(), properties })
}

/// Manifests are Avro files, whose field names allow little.
fn avro_name(name: &str) -> String {
    let escape = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c.into() } else { format!("_x{:X}", c as u32) };
    let escaped: String = name.chars().map(escape).collect();
    if escaped.starts_with(|c: char| c.is_ascii_digit()) { format!("_{escaped}") } else { escaped }
}

/// Refuses a table whose metadata we could not change correctly.
pub fn check_format(table: &TableMetadata) -> Result<()> {
    if table.format_version() > FormatVersion::V2 {
        bail!("it has format version {}; shipq writes versions 1 and 2", table.format_version() as u8);
    }
    ensure!(!table.properties().contains_key("encryption.key-id"), "it is encrypted");
    for field in table.partition_specs_iter().flat_map(|spec| spec.fields()) {
        let name = &field.name;
        ensure!(field.transform != Transform::Unknown, "the transform of partition field {name} is not supported");
    }
    check_partition_names(table)
}

/// The iceberg crate finds partition values by name, and would read an escaped one as NULL.
pub fn check_partition_names(table: &TableMetadata) -> Result<()> {
    for name in table.partition_specs_iter().flat_map(|spec| spec.fields()).map(|field| &field.name) {
        ensure!(avro_name(name) == *name, "the name of partition field {name:?} must be letters, digits and _");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use iceberg::spec::{SortOrder, TableMetadataBuilder};

    use super::*;

    fn created(yaml: &str) -> TableMetadata {
        let config: TableConfig = crate::config::from_yaml(yaml, Path::new("/")).unwrap();
        let NewTable { schema, spec, properties, .. } = new_table(&config, None, &[]).unwrap();
        let (order, version) = (SortOrder::unsorted_order(), FormatVersion::V2);
        TableMetadataBuilder::new(schema, spec, order, "/t".into(), version, properties)
            .unwrap()
            .build()
            .unwrap()
            .metadata
    }

    fn partitioning(yaml: &str) -> Vec<String> {
        let table = created(yaml);
        check_format(&table).unwrap();
        table.default_partition_spec().fields().iter().map(|f| format!("{} {}", f.transform, f.name)).collect()
    }

    #[test]
    fn a_new_table_is_partitioned_as_configured() {
        assert_eq!(partitioning("{}"), ["day _time_day"]);
        assert_eq!(partitioning("partition: {by: received}"), ["day _received_day"]);
        assert_eq!(partitioning("partition: {timezone: Asia/Tokyo}"), ["identity dt"]);
        assert_eq!(partitioning("partition: {by: none, fields: [app-name]}"), ["identity app_x2Dname"]);
    }

    #[test]
    fn new_columns_take_fresh_ids_and_no_name_in_use() {
        let table = created("{}");
        let wanted = |names: &[&str]| names.iter().map(|name| Column::new(*name, ColumnType::Long)).collect::<Vec<_>>();
        assert!(add_columns(&table, &wanted(&["_TIME", "_time_day"])).unwrap().is_none());
        let change = add_columns(&table, &wanted(&["a", "A", "b"])).unwrap().unwrap();
        let TableUpdate::AddSchema { schema } = &change.updates[0] else { panic!("{:?}", change.updates) };
        let last = table.last_column_id();
        let ids = ["a", "A", "b"].map(|name| schema.field_id_by_name(name));
        assert_eq!(ids, [Some(last + 1), None, Some(last + 2)]);
    }
}
