//! Rows that other engines have deleted without rewriting their files.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};

use super::planned::{Content, Planned};
use crate::destination::iceberg::catalog::Table;
use crate::destination::iceberg::read::ParquetFile;

/// The spec's ids for the columns of a position delete file.
const FILE_PATH_ID: i32 = 2147483546;
const POSITION_ID: i32 = 2147483545;

/// The deleted values of one set of columns.
struct Equality {
    columns: Vec<(i32, DataType)>,
    converter: RowConverter,
    deleted: HashSet<Box<[u8]>>,
}

impl Equality {
    fn new(table: &Table, ids: &[i32]) -> Result<Self> {
        let column = |&id: &i32| {
            // A delete goes on applying after its column is dropped.
            let mut schemas = std::iter::once(table.metadata.current_schema()).chain(table.metadata.schemas_iter());
            let field = schemas.find_map(|schema| schema.as_struct().field_by_id(id));
            let field =
                field.with_context(|| format!("rows are deleted by field {id}, which is not a top-level column"))?;
            Ok((id, iceberg::arrow::type_to_arrow_type(&field.field_type)?))
        };
        let columns = ids.iter().map(column).collect::<Result<Vec<_>>>()?;
        ensure!(!columns.is_empty(), "an equality delete file names no columns");
        let converter = RowConverter::new(columns.iter().map(|(_, kind)| SortField::new(kind.clone())).collect())?;
        Ok(Equality { columns, converter, deleted: HashSet::new() })
    }

    fn keys(&self, file: &ParquetFile, batch: &RecordBatch) -> Result<Rows> {
        let columns = self.columns.iter().map(|(id, kind)| file.column(batch, *id, kind));
        Ok(self.converter.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
    }
}

/// What is deleted from one data file.
#[derive(Default)]
pub struct Deleted {
    positions: HashSet<i64>,
    equalities: HashMap<Vec<i32>, Equality>,
}

impl Deleted {
    pub async fn load(table: &Table, data: &Planned, deletes: &[Planned]) -> Result<Self> {
        let mut deleted = Deleted::default();
        for delete in deletes.iter().filter(|delete| delete.applies_to(table, data)) {
            let file = delete.open(table).await?;
            for index in 0..file.groups().len() {
                for batch in file.read_group(index).await? {
                    match &delete.content {
                        Content::Equalities { ids } => deleted.add_values(table, ids, &file, &batch?)?,
                        _ => deleted.add_positions(data, &file, &batch?)?,
                    }
                }
            }
        }
        Ok(deleted)
    }

    fn add_positions(&mut self, data: &Planned, file: &ParquetFile, batch: &RecordBatch) -> Result<()> {
        let paths = file.column(batch, FILE_PATH_ID, &DataType::Utf8)?;
        let positions = file.column(batch, POSITION_ID, &DataType::Int64)?;
        ensure!(paths.null_count() + positions.null_count() == 0, "a position delete file lacks paths or positions");
        let rows = paths.as_string::<i32>().iter().zip(positions.as_primitive::<Int64Type>().values());
        self.positions.extend(rows.filter(|(path, _)| *path == Some(data.location.as_str())).map(|(_, row)| *row));
        Ok(())
    }

    fn add_values(&mut self, table: &Table, ids: &[i32], file: &ParquetFile, batch: &RecordBatch) -> Result<()> {
        let fresh = Equality::new(table, ids)?;
        let equality = self.equalities.entry(ids.to_vec()).or_insert(fresh);
        let keys = equality.keys(file, batch)?;
        equality.deleted.extend(keys.iter().map(|key| key.data().into()));
        Ok(())
    }

    /// `batch` without its deleted rows. It starts at row `first` of `file`.
    pub fn remove_from(&self, file: &ParquetFile, batch: RecordBatch, first: i64) -> Result<RecordBatch> {
        if self.positions.is_empty() && self.equalities.is_empty() {
            return Ok(batch);
        }
        let mut keep: Vec<_> = (first..).take(batch.num_rows()).map(|row| !self.positions.contains(&row)).collect();
        for equality in self.equalities.values() {
            for (keep, key) in keep.iter_mut().zip(&equality.keys(file, &batch)?) {
                *keep &= !equality.deleted.contains(key.data());
            }
        }
        Ok(arrow::compute::filter_record_batch(&batch, &BooleanArray::from(keep))?)
    }
}
