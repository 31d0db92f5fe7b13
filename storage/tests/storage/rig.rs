//! A queue on the fake file system, and short ways to use it.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use shipq_storage::fs::fake::{FakeFileSystem, Sabotage, Survival, SyncSite};
use shipq_storage::*;

pub const DATA: &str = "/var/data";
pub const QUEUE_DIR: &str = "/var/data/queues/app";

pub fn file(name: &str) -> PathBuf {
    Path::new(QUEUE_DIR).join(name)
}

pub fn limit(max_bytes: u64) -> Limits {
    Limits { max_bytes, ..Limits::default() }
}

pub fn open(fs: &FakeFileSystem, limits: Limits) -> Result<Arc<Queue>> {
    DataFolder::open(Arc::new(fs.clone()), DATA)?.open_queue("app", limits)
}

thread_local! {
    /// The sync that this thread's machines leave out.
    pub static SKIPPED_SYNC: Cell<Option<SyncSite>> = const { Cell::new(None) };
}

pub fn machine() -> FakeFileSystem {
    let fs = FakeFileSystem::new(1);
    SKIPPED_SYNC.get().into_iter().for_each(|site| fs.sabotage(site, Sabotage::Skip));
    fs
}

pub struct Rig {
    pub fs: FakeFileSystem,
    pub queue: Arc<Queue>,
}

impl Rig {
    pub fn new(limits: Limits) -> Self {
        let fs = machine();
        Self { queue: open(&fs, limits).unwrap(), fs }
    }

    /// Cuts the power, lets `meanwhile` tamper with the files, and starts again.
    pub fn reboot(&mut self, meanwhile: impl FnOnce(&FakeFileSystem)) {
        self.fs.lose_power(Some(Survival::Nothing));
        meanwhile(&self.fs);
        self.queue = open(&self.fs, self.queue.limits()).unwrap();
    }

    /// As `reboot`, after SIGKILL.
    pub fn kill(&mut self, meanwhile: impl FnOnce(&FakeFileSystem)) {
        self.fs.restart();
        meanwhile(&self.fs);
        self.queue = open(&self.fs, self.queue.limits()).unwrap();
    }

    pub fn consumer(&self, name: &str) -> Consumer {
        self.queue.consumer(name, ConsumerOptions::default()).unwrap()
    }

    /// Appends and commits one block.
    pub fn write(&self, numbers: std::ops::Range<u64>) {
        append(&self.queue.appender("in"), numbers).unwrap();
        self.queue.commit().unwrap();
    }

    /// Writes blocks of ten records.
    pub fn write_blocks(&self, numbers: std::ops::Range<u64>) {
        numbers.step_by(10).for_each(|first| self.write(first..first + 10));
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        segments(&self.fs)
    }

    pub fn stored(&self) -> (Vec<u64>, Vec<Gap>) {
        let stats = self.queue.stats();
        contents(self.queue.read(Range::new(stats.start, stats.end))).unwrap()
    }

    pub fn clean(&self) -> u64 {
        self.queue.clean(self.fs.now_us()).unwrap()
    }
}

pub fn segments(fs: &FakeFileSystem) -> Vec<PathBuf> {
    fs.names(Path::new(QUEUE_DIR)).iter().filter(|name| name.ends_with(".seg")).map(|name| file(name)).collect()
}

pub fn edit(fs: &FakeFileSystem, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs.contents(path).unwrap();
    change(&mut bytes);
    fs.set_contents(path, Some(&bytes)).unwrap();
}

pub fn remove(fs: &FakeFileSystem, names: &[&str]) {
    names.iter().for_each(|name| fs.set_contents(&file(name), None).unwrap());
}

pub fn origin() -> Origin {
    Origin { source: "in".into(), format: 2, fields: vec![("_path".into(), "/log/a".into())], error: None }
}

/// Lines, and where each is without its newline.
pub fn lines<T: AsRef<[u8]>>(records: impl IntoIterator<Item = T>) -> (Vec<u8>, Vec<Span>) {
    let (mut data, mut spans) = (Vec::new(), Vec::new());
    for record in records {
        spans.push(Span { start: data.len() as u32, len: record.as_ref().len() as u32 });
        data.extend(record.as_ref());
        data.push(b'\n');
    }
    (data, spans)
}

pub const RECEIVED_US: i64 = 1_700_000_000_000_000;

/// Appends numbered records of 20 bytes, received a microsecond apart, and stores the next number.
pub fn append(appender: &Appender, numbers: std::ops::Range<u64>) -> Result<Ticket, AppendError> {
    let (data, spans) = lines(numbers.clone().map(|number| format!("{number:020}")));
    let block =
        NewBlock { origin: &origin(), received_us: RECEIVED_US + numbers.start as i64, data: &data, spans: &spans };
    let next = StateUpdate { key: b"next".to_vec(), value: Some(numbers.end.to_le_bytes().to_vec()) };
    appender.append(&[block], &[next])
}

/// The number that the source would go on with.
pub fn next_number(queue: &Queue) -> Result<u64> {
    let state = queue.source_state("in")?;
    Ok(state.first().map_or(0, |(_, value)| u64::from_le_bytes(value[..].try_into().unwrap())))
}

pub fn number(block: &Block, index: usize) -> u64 {
    std::str::from_utf8(block.raw(index)).unwrap().parse().unwrap()
}

pub fn numbers_in(blocks: &[Block]) -> Vec<u64> {
    blocks.iter().flat_map(|block| (0..block.len()).map(|index| number(block, index))).collect()
}

pub fn items(reader: Reader) -> Result<(Vec<Block>, Vec<Gap>)> {
    let (mut blocks, mut gaps) = (Vec::new(), Vec::new());
    for run in reader {
        for item in run? {
            match item {
                Item::Block(block) => blocks.push(block),
                Item::Gap(gap) => gaps.push(gap),
            }
        }
    }
    Ok((blocks, gaps))
}

pub fn contents(reader: Reader) -> Result<(Vec<u64>, Vec<Gap>)> {
    items(reader).map(|(blocks, gaps)| (numbers_in(&blocks), gaps))
}

pub fn pending_blocks(consumer: &Consumer, stream: Stream) -> Vec<Block> {
    items(consumer.read(stream, consumer.pending(stream).range)).unwrap().0
}

pub fn intent(stream: Stream, range: Range) -> Intent {
    Intent { id: 7, kind: "test".into(), stream, range, plan: b"plan".to_vec(), delivered: 0 }
}

/// Sorts a range into the numbers to deliver and the letters: those that `refuse` gives a reason for, and gaps.
pub fn sort(
    consumer: &Consumer,
    stream: Stream,
    range: Range,
    refuse: impl Fn(u64) -> Option<&'static str>,
) -> Result<(Vec<u64>, DeadLetters)> {
    let (blocks, gaps) = items(consumer.read(stream, range))?;
    let (mut kept, mut letters) = (Vec::new(), DeadLetters::new());
    gaps.iter().for_each(|gap| letters.push_gap(gap));
    for block in &blocks {
        for index in 0..block.len() {
            match refuse(number(block, index)) {
                Some(reason) => letters.push(block, index, None, reason),
                None => kept.push(number(block, index)),
            }
        }
    }
    Ok((kept, letters))
}

/// Delivers all that is pending as one batch.
pub fn deliver(consumer: &Consumer, stream: Stream, refuse: impl Fn(u64) -> Option<&'static str>) -> Result<Vec<u64>> {
    let range = consumer.pending(stream).range;
    let (kept, letters) = sort(consumer, stream, range, refuse)?;
    consumer.begin(intent(stream, range), letters)?;
    consumer.finish(kept.len() as u64, DeadLetters::new())?;
    Ok(kept)
}

pub fn drain(consumer: &Consumer) -> Vec<u64> {
    deliver(consumer, Stream::Records, |_| None).unwrap()
}

pub fn exported(queue: &Arc<Queue>) -> Result<Vec<Block>> {
    queue.export_letters(&LetterFilter::default()).collect()
}

pub fn all(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}
