//! Reading a table back for `qctl search`.

mod deletes;
mod planned;

use std::ops::ControlFlow;

use anyhow::Result;
use arrow::array::RecordBatch;
use iceberg::spec::{DataFile, ManifestContentType, NestedField, PrimitiveLiteral, PrimitiveType, TableMetadata};

use self::deletes::Deleted;
use self::planned::Planned;
use super::Config;
use super::catalog::Table;
use super::commit::Client;
use super::files::Files;
use super::manifest::{self, live_count};
use super::read::ParquetFile;
use super::schema::check_partition_names;
use super::time::{Axis, Span};
use crate::expr::Number;
use crate::metrics::Scope;
use crate::search::{Bounds, Search, bounds_in};

/// Feeds `search` the live rows of the files that may hold a match, oldest file first.
pub fn search(config: &Config, search: &mut Search) -> Result<()> {
    let client = config.client(Files::new(config.settings().s3.clone()), &Scope::default())?;
    crate::stop::runtime().block_on(async {
        let Some(table) = client.find().await? else { return Ok(()) };
        let axis = Axis::named(&table.metadata, crate::table::TIME).or_else(|| Axis::partitioned(&table.metadata));
        let scan = Scan { table: &table, axis };
        let plan = scan.plan(&client, search).await?;
        search.note_files(plan.data.len() as u64, plan.skipped);
        for (_, file) in &plan.data {
            match scan.read(file, &plan.deletes, search).await {
                Ok(flow) if flow.is_break() => break,
                Ok(_) => {}
                Err(error) => search.pass_over(&file.location, error)?,
            }
        }
        search.finish()
    })
}

#[derive(Default)]
struct Plan {
    /// With the time of each file's first row.
    data: Vec<(Option<i64>, Planned)>,
    deletes: Vec<Planned>,
    skipped: u64,
}

struct Scan<'a> {
    table: &'a Table,
    axis: Option<Axis<'a>>,
}

impl Scan<'_> {
    fn in_time(&self, search: &Search, span: impl FnOnce(&Axis<'_>) -> Option<Span>) -> bool {
        self.axis.as_ref().and_then(span).is_none_or(|span| search.query().overlaps(*span.start(), *span.end()))
    }

    fn may_match(&self, search: &Search, spec_id: i32, file: &DataFile) -> bool {
        let bounds = |field: &str| file_bounds(file, column(&self.table.metadata, field)?);
        self.in_time(search, |axis| axis.partition(spec_id, file))
            && self.in_time(search, |axis| axis.rows(file))
            && search.may_match_within(|field| bounds(field).unwrap_or(Bounds::Unknown))
    }

    async fn plan(&self, client: &Client, search: &Search) -> Result<Plan> {
        let mut plan = Plan::default();
        for manifest in client.manifests.current(self.table).await? {
            let is_data = manifest.content == ManifestContentType::Data;
            if !self
                .in_time(search, |axis| axis.partitions(&manifest).map(|(first, last)| *first.start()..=*last.end()))
            {
                plan.skipped += if is_data { u64::from(live_count(&manifest)) } else { 0 };
                continue;
            }
            for entry in manifest::live_entries(self.table, &manifest).await? {
                if !is_data {
                    plan.deletes.push(Planned::new(&manifest, &entry));
                } else if self.may_match(search, manifest.partition_spec_id, &entry.data_file) {
                    let times = self.axis.as_ref().and_then(|axis| axis.rows(&entry.data_file));
                    plan.data.push((times.map(|times| *times.start()), Planned::new(&manifest, &entry)));
                } else {
                    plan.skipped += 1;
                }
            }
        }
        // Which rows are deleted depends on partition values.
        if !plan.deletes.is_empty() {
            check_partition_names(&self.table.metadata)?;
        }
        plan.data.sort_by_key(|(start, file)| (*start, file.sequence_number));
        Ok(plan)
    }

    async fn read(&self, data: &Planned, deletes: &[Planned], search: &mut Search) -> Result<ControlFlow<()>> {
        let deleted = Deleted::load(self.table, data, deletes).await?;
        let file = data.open(self.table).await?;
        // An adopted table's older files have no `_time`.
        let partitioned = Axis::partitioned(&self.table.metadata);
        match self.axis.iter().chain(&partitioned).find(|axis| file.has(axis.column.id)) {
            Some(axis) => search.set_time_column(&axis.column.name),
            None if self.axis.is_some() && search.query().is_timed() => return Ok(ControlFlow::Continue(())),
            None => {}
        }
        let mut next_group = 0;
        for (index, group) in file.groups().iter().enumerate() {
            let mut row = next_group;
            next_group += group.num_rows();
            let stored = |field: &str| file.stored_name(column(&self.table.metadata, field)?.id);
            if !search.may_match_within(|field| stored(field).map_or(Bounds::Unknown, |name| bounds_in(group, name))) {
                continue;
            }
            for batch in file.read_group(index).await? {
                let batch = batch?;
                let first = row;
                row += batch.num_rows() as i64;
                let live = deleted.remove_from(&file, batch, first)?;
                if let Some(rows) = with_current_names(&self.table.metadata, &file, &live)?
                    && search.push(&rows)?.is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The top-level column that an expression's field is, unless the field may be inside another.
fn column<'a>(table: &'a TableMetadata, field: &str) -> Option<&'a NestedField> {
    let columns = table.current_schema().as_struct();
    let nested = field.match_indices('.').any(|(dot, _)| columns.field_by_name(&field[..dot]).is_some());
    columns.field_by_name(field).filter(|_| !nested).map(|column| &**column)
}

/// What a manifest's statistics say of a column.
fn file_bounds<'a>(file: &'a DataFile, column: &NestedField) -> Option<Bounds<'a>> {
    use PrimitiveLiteral::{Double, Int, Long};
    let kind = column.field_type.as_primitive_type()?;
    if file.null_value_counts().get(&column.id) == Some(&file.record_count()) {
        return Some(Bounds::Absent);
    }
    let whole = |min: i64, max: i64| Bounds::Numbers(Number::Whole(min.into()), Number::Whole(max.into()));
    let (min, max) = (file.lower_bounds().get(&column.id)?, file.upper_bounds().get(&column.id)?);
    Some(match (kind, min.literal(), max.literal()) {
        (PrimitiveType::Int, Int(min), Int(max)) => whole((*min).into(), (*max).into()),
        (PrimitiveType::Long, Long(min), Long(max)) => whole(*min, *max),
        (PrimitiveType::Timestamptz, Long(min), Long(max)) => Bounds::Times(*min, *max),
        (_, Double(min), Double(max)) => Bounds::Numbers(Number::Fractional(min.0), Number::Fractional(max.0)),
        (_, PrimitiveLiteral::String(min), PrimitiveLiteral::String(max)) => {
            Bounds::Text(min.as_bytes(), max.as_bytes())
        }
        _ => return None,
    })
}

/// The columns that the table still has, as it now calls them. None if that is none of the file's.
fn with_current_names(table: &TableMetadata, file: &ParquetFile, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
    let mut columns = Vec::new();
    for field in table.current_schema().as_struct().fields() {
        columns.extend(file.stored(batch, field.id)?.map(|values| (&field.name, values)));
    }
    Ok((!columns.is_empty()).then(|| RecordBatch::try_from_iter(columns)).transpose()?)
}
