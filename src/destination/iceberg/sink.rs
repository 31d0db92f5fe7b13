//! The destination as the delivery loop drives it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use iceberg::spec::TableMetadata;
use shipq_storage::Stream;

use super::append::Append;
use super::catalog::{Catalog, NewTable, Table};
use super::commit::{Client, InDoubt};
use super::files::{self, Files};
use super::maintain::{Counters, Retention, Upkeep};
use super::partition::{self, Spec};
use super::watermark::{self, Verdict, Watermark};
use super::{Config, schema, stats};
use crate::config::Both;
use crate::deliver::{Abandoned, Batch, Destination, Restage};
use crate::destination::Context;
use crate::store::Location;
use crate::table::{self, Column, Target};

/// A commit that has not landed this long after it was sent is taken for dead.
const IN_FLIGHT_LIMIT: Duration = Duration::from_secs(600);

pub struct Sink {
    config: Config,
    cx: Context,
    client: Client,
    files: Files,
    rows: table::Table,
    retention: Option<Retention>,
    counters: Counters,
    /// When a commit of the pending batch may last have been sent, with no answer. A restart counts as such.
    doubt: Option<Instant>,
    /// False from staging a batch until the first attempt to publish it.
    tried: bool,
}

impl Sink {
    pub fn new(config: &Config, cx: &Context) -> Result<Self> {
        let Both(settings, shared) = &config.0;
        let files = Files::new(settings.s3.clone());
        let sink = Sink {
            client: config.client(files.clone(), &cx.metrics)?,
            files,
            rows: table::Table::new(shared, cx)?,
            retention: shared.retention.map(|period| Retention::new(period, schema::partition_time(shared).into())),
            counters: Counters::new(&cx.metrics),
            doubt: Some(Instant::now()),
            tried: true,
            config: config.clone(),
            cx: cx.clone(),
        };
        sink.new_table()?;
        Ok(sink)
    }

    fn new_table(&self) -> Result<NewTable> {
        let Both(settings, shared) = &self.config.0;
        let location = settings.location.as_ref().map(|at| Location::parse(&at.text, &at.base)).transpose()?;
        schema::new_table(shared, location.as_ref().map(files::url), &settings.properties.0)
    }

    async fn open_or_create(&self) -> Result<Table> {
        if let Some(table) = self.client.find().await? {
            return Ok(table);
        }
        let name = &self.client.name;
        self.client
            .catalog
            .create(self.new_table()?)
            .await
            .with_context(|| format!("cannot create the table {name}"))?;
        let table = self.client.load().await?;
        tracing::info!("the table {name} is at {}", table.metadata.location());
        Ok(table)
    }

    /// The table's partitioning, or the reason why we can't write to it.
    fn writable(&self, table: &TableMetadata) -> Result<Spec> {
        schema::check_format(table).and_then(|()| Spec::of(table)).with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to the table {}", self.client.name)
    }

    /// The batch's watermark and its key, after taking a new identity if a copy of the data folder has used ours.
    fn watermark(&self, table: &TableMetadata, batch: &Batch) -> Result<(String, Watermark)> {
        let queue = self.cx.queue.as_ref().context("the destination has no queue")?;
        let stream = match batch.stream() {
            Stream::Records => "records",
            Stream::Replay => "replay",
            Stream::DeadLetters => "dead-letters",
        };
        let key = || watermark::key(&format!("{:032x}", queue.identity()), &self.cx.name, stream);
        let (start, end) = (batch.range().start.record, batch.range().end.record);
        let mark =
            Watermark { intent: format!("{:032x}", batch.id()), rewinds: batch.rewinds(), start, end, time_ms: 0 };
        if watermark::judge(table.properties(), &key(), &mark) == Verdict::Forked {
            tracing::warn!(
                "{} holds later commits from this data folder, so it was restored or cloned; taking a new identity. \
                 Records that the other copy delivered may arrive again",
                self.client.name
            );
            queue.renew_identity()?;
        }
        Ok((key(), mark))
    }
}

impl Destination for Sink {
    fn stage(&mut self, batch: &mut Batch) -> Result<Vec<u8>> {
        (self.doubt, self.tried) = (None, false);
        let stop = batch.stop().clone();
        let mut table = stop.block_on(self.open_or_create())??;
        // Columns may be added below. The files keep to this version's partition spec regardless.
        let base = table.metadata.clone();
        let spec = Arc::new(self.writable(&base)?);
        let folder = files::data_folder(&base);
        let staging = table.files.folder(&folder)?.stage(&self.cx.work_dir.join("batch"))?;
        self.config.note_in(&self.cx.work_dir)?;
        let target = Target {
            columns: schema::columns(&base),
            is_new: base.current_snapshot().is_none(),
            partitioner: spec.clone(),
            scratch: staging.scratch()?,
        };
        let client = &self.client;
        let mut encoded = self.rows.encode(batch, target, |new: &[Column]| {
            let add = async |table: &Table| schema::add_columns(&table.metadata, new);
            stop.block_on(client.commit(&mut table, add))?.context("cannot add columns")?;
            ensure!(table.metadata.uuid() == base.uuid(), "the table {} was replaced", client.name);
            Ok(schema::columns(&table.metadata))
        })?;
        let (spec_id, mut described) = (base.default_partition_spec_id(), Vec::new());
        while let Some(rows) = encoded.next_file() {
            let partition = spec.values(&rows.partition);
            let mut file = staging.create(&partition::new_file_key(&base, &partition))?;
            let footer = &rows.write(&mut file)?;
            let (location, size) = (format!("{folder}/{}", file.key()), file.size());
            described.push(stats::data_file(
                &table.metadata,
                stats::Written { location, size, spec_id, partition, footer },
            )?);
            staging.keep(file);
        }
        if described.is_empty() {
            return Ok(Vec::new());
        }
        let watermark = self.watermark(&table.metadata, batch)?;
        let append = Append::new(&table.metadata, spec_id, watermark, staging.seal()?, described);
        Ok(serde_json::to_vec(&stop.block_on(append)??)?)
    }

    fn publish(&mut self, batch: &mut Batch, plan: &[u8]) -> Result<()> {
        let Some(append) = Append::from_plan(plan)? else { return Ok(()) };
        let is_retry = std::mem::replace(&mut self.tried, true);
        // A gateway says "not found" too. Only a new table in its place proves that the old one took the batch along.
        let commit = async { append.commit(&self.client, self.open_or_create().await?, is_retry).await };
        let result = batch.stop().block_on(commit)?;
        if result.as_ref().is_err_and(|error| error.is::<InDoubt>()) {
            self.doubt = Some(Instant::now());
        }
        result
    }

    fn abandon(&mut self, batch: &mut Batch, plan: &[u8], _: &str) -> Result<Abandoned> {
        let Some(append) = Append::from_plan(plan)? else { return Ok(Abandoned::Withdrawn) };
        let Some(since) = self.doubt else {
            // The credentials for its files may come with the table.
            let table = batch.stop().block_on(self.client.find())?.ok().flatten();
            batch.stop().block_on(append.withdraw(table.as_ref().map_or(&self.files, |table| &table.files)))?;
            return Ok(Abandoned::Withdrawn);
        };
        // The one sure way to end a commit in flight is to complete it.
        match self.publish(batch, plan) {
            Ok(()) => Ok(Abandoned::Landed),
            Err(error) if error.is::<Restage>() => Ok(Abandoned::Withdrawn),
            Err(error) if error.is::<InDoubt>() || since.elapsed() < IN_FLIGHT_LIMIT => Err(error),
            Err(_) => {
                let table = batch.stop().block_on(self.client.load())??;
                let landed = append.is_committed(&table.metadata)?;
                Ok(if landed { Abandoned::Landed } else { Abandoned::Withdrawn })
            }
        }
    }

    fn maintain(&mut self) -> Result<Option<Duration>> {
        let Both(settings, shared) = &self.config.0;
        let writer = &table::writer_properties(shared.compression);
        let upkeep =
            Upkeep { client: &self.client, settings, work_dir: &self.cx.work_dir, writer, counters: &self.counters };
        self.cx.stop.block_on(upkeep.run(self.retention.as_mut()))?
    }

    fn check(&mut self) -> Result<()> {
        let check = async {
            let Some(table) = self.client.find().await? else {
                let location = match (self.new_table()?.location, &self.client.catalog) {
                    (Some(location), _) => location,
                    (None, Catalog::Embedded(catalog)) => catalog.default_location().to_owned(),
                    (None, Catalog::Rest(_)) => return Ok(()),
                };
                return self.files.folder(&location)?.check().await;
            };
            self.writable(&table.metadata)?;
            self.rows.check(&schema::columns(&table.metadata)).with_context(|| self.cannot_write())?;
            self.retention.as_ref().map(|retention| retention.axis(&table.metadata)).transpose()?;
            table.files.folder(&files::data_folder(&table.metadata))?.check().await
        };
        self.cx.stop.block_on(check)?
    }
}
