//! Destinations that keep the contract of [`Destination`] and no more, and the servers behind them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use shipq::deliver::{Abandoned, Batch, Destination, Encoder, Refusal, Restage};
use shipq::record::Record;
use shipq_storage::RecordId;
use shipq_storage::fs::fake::FakeFileSystem;
use shipq_storage::fs::{FileSystem, Open};

use super::scenario::{Name, Scenario, number};

pub const STAGING: &str = "/staging";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub id: RecordId,
    pub raw: String,
}

/// Everything on the far side of the network. It outlasts crashes.
pub struct Servers {
    rng: Rng,
    pub failing: bool,
    /// An intent may come back after it has ended.
    expects_old_intents: bool,
    /// This one refuses everything for now.
    pub down: Option<Name>,
    files: BTreeMap<String, (Name, Vec<Row>)>,
    /// Uploads that timed out, and will land or not in their own time.
    hanging: BTreeMap<String, (Name, Vec<Row>)>,
    documents: BTreeMap<RecordId, String>,
    files_staged: u64,
    pub events: Vec<&'static str>,
    pub violation: Option<String>,
}

impl Servers {
    pub fn new(seed: u64, scenario: &Scenario) -> Self {
        let (files, hanging, documents) = Default::default();
        let (rng, events) = (Rng::with_seed(seed), Vec::new());
        let (failing, expects_old_intents) = (scenario.servers_fail, scenario.may_repeat);
        Self {
            rng,
            failing,
            expects_old_intents,
            down: None,
            files,
            hanging,
            documents,
            files_staged: 0,
            events,
            violation: None,
        }
    }

    pub fn rows(&self, name: Name) -> Vec<Row> {
        if name == Name::Stream {
            return self.documents.iter().map(|(&id, raw)| Row { id, raw: raw.clone() }).collect();
        }
        self.files.values().filter(|file| file.0 == name).flat_map(|file| file.1.clone()).collect()
    }

    pub fn settle_uploads(&mut self) {
        for (file, contents) in std::mem::take(&mut self.hanging) {
            if self.rng.bool() {
                self.events.push("landed late");
                self.files.insert(file, contents);
            }
        }
    }

    fn fails(&mut self, one_in: u8) -> bool {
        self.failing && self.rng.u8(..one_in) == 0
    }
}

struct Rows {
    picky: bool,
    rows: Vec<Row>,
}

fn is_awkward(raw: &[u8]) -> bool {
    number(raw).is_some_and(|number| number % 7 == 3)
}

impl Encoder for Rows {
    type Chunk = Vec<Row>;

    fn push(&mut self, record: &Record<'_>) -> Result<(), Refusal> {
        if self.picky && is_awkward(record.raw()) {
            return Err(Refusal(format!("awkward {}", record.id().record % 2)));
        }
        self.rows.push(Row { id: record.id(), raw: String::from_utf8_lossy(record.raw()).into_owned() });
        Ok(())
    }

    fn take(&mut self) -> Result<Vec<Row>> {
        Ok(std::mem::take(&mut self.rows))
    }
}

pub struct Model {
    pub name: Name,
    pub picky: bool,
    pub fs: FakeFileSystem,
    pub servers: Arc<Mutex<Servers>>,
}

impl Model {
    pub fn boxed(self) -> Box<dyn Destination> {
        if self.name == Name::Stream { Box::new(Streaming(self)) } else { Box::new(Staging(self)) }
    }

    fn connect(&self) -> Result<parking_lot::MutexGuard<'_, Servers>> {
        ensure!(!self.fs.has_crashed(), "a dead process sends nothing");
        let mut servers = self.servers.lock();
        ensure!(servers.down != Some(self.name) && !servers.fails(8), "connection refused");
        Ok(servers)
    }
}

struct Staging(Model);

impl Staging {
    fn path(&self, file: &str) -> PathBuf {
        Path::new(STAGING).join(file)
    }
}

impl Destination for Staging {
    fn stage(&mut self, batch: &mut Batch) -> Result<Vec<u8>> {
        let Model { name, picky, ref fs, ref servers } = self.0;
        for file in fs.list(Path::new(STAGING))?.iter().filter(|file| file.starts_with(name.text())) {
            fs.remove_file(&self.path(file))?;
        }
        let mut rows = Vec::new();
        batch.encode(
            || Rows { picky, rows: Vec::new() },
            |chunk| {
                rows.extend(chunk);
                Ok(if servers.lock().fails(8) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            },
        )?;
        let mut servers = servers.lock();
        servers.files_staged += 1;
        let file = format!("{}-{}", name.text(), servers.files_staged);
        let staged = fs.open(&self.path(&file), Open::Create)?;
        staged.write_at(&[&bincode::serde::encode_to_vec(&rows, bincode::config::standard())?], 0)?;
        staged.sync()?;
        fs.sync_dir(Path::new(STAGING))?;
        Ok(file.into_bytes())
    }

    fn publish(&mut self, _: &mut Batch, plan: &[u8]) -> Result<()> {
        let (file, mut servers) = (String::from_utf8(plan.to_vec())?, self.0.connect()?);
        if servers.files.contains_key(&file) {
            return Ok(());
        }
        let bytes = self.0.fs.contents(&self.path(&file)).unwrap_or_default();
        let Ok((rows, _)) = bincode::serde::decode_from_slice(&bytes, bincode::config::standard()) else {
            ensure!(!servers.expects_old_intents, Restage);
            servers.violation = Some(format!("an intent names {file}, which is neither staged nor published"));
            bail!("nothing to publish");
        };
        if !servers.hanging.contains_key(&file) && servers.fails(16) {
            servers.events.push("restaged");
            bail!(Restage);
        }
        if servers.fails(8) {
            servers.hanging.insert(file, (self.0.name, rows));
            bail!("timed out");
        }
        servers.hanging.remove(&file);
        servers.files.insert(file, (self.0.name, rows));
        if servers.fails(8) {
            servers.events.push("landed unsaid");
            bail!("connection reset");
        }
        Ok(())
    }

    fn abandon(&mut self, _: &mut Batch, plan: &[u8], _: &str) -> Result<Abandoned> {
        let (file, servers) = (String::from_utf8(plan.to_vec())?, self.0.servers.lock());
        ensure!(!servers.hanging.contains_key(&file), "it may yet land");
        Ok(if servers.files.contains_key(&file) { Abandoned::Landed } else { Abandoned::Withdrawn })
    }

    fn finished(&mut self, plan: &[u8]) {
        self.0.fs.remove_file(&self.path(&String::from_utf8_lossy(plan))).ok();
    }

    fn check(&mut self) -> Result<()> {
        self.0.connect().map(drop)
    }
}

struct Streaming(Model);

impl Streaming {
    fn encode(batch: &mut Batch) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let keep = |chunk| {
            rows.extend::<Vec<Row>>(chunk);
            Ok(())
        };
        batch.encode_part(batch.range(), || Rows { picky: false, rows: Vec::new() }, keep)?;
        Ok(rows)
    }
}

impl Destination for Streaming {
    fn stage(&mut self, _: &mut Batch) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn publish(&mut self, batch: &mut Batch, _: &[u8]) -> Result<()> {
        let (rows, mut servers) = (Self::encode(batch)?, self.0.connect()?);
        for Row { id, raw } in rows {
            match servers.documents.get(&id) {
                Some(stored) if *stored != raw => servers.violation = Some(format!("id {id} names two records")),
                Some(_) => {}
                None if self.0.picky && is_awkward(raw.as_bytes()) => batch.reject(id, "mapping clash"),
                None => drop(servers.documents.insert(id, raw)),
            }
            ensure!(!servers.fails(40), "connection reset");
        }
        Ok(())
    }

    fn abandon(&mut self, batch: &mut Batch, _: &[u8], reason: &str) -> Result<Abandoned> {
        let (rows, servers) = (Self::encode(batch)?, self.0.servers.lock());
        rows.iter().filter(|row| !servers.documents.contains_key(&row.id)).for_each(|row| batch.reject(row.id, reason));
        Ok(Abandoned::PartlyLanded)
    }

    fn check(&mut self) -> Result<()> {
        self.0.connect().map(drop)
    }
}
