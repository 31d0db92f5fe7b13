//! Durable appends to the queue, beside the same appends to redb and to sled; then reading, and dead letters.
//!
//! Each iteration stores 8 MiB of JSON lines in 1 MiB blocks with one sync, and drops the previous iteration's.
//! Times are CPU time of the whole process, which unlike the clock doesn't depend on how fast the disk syncs.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Bencher, Criterion, Throughput, criterion_group, criterion_main};
use shipq_storage::*;
use tempfile::TempDir;

const BLOCKS: u64 = 8;

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn iter_cpu(bencher: &mut Bencher<'_>, mut work: impl FnMut()) {
    bencher.iter_custom(|iterations| {
        let started = cpu_time();
        (0..iterations).for_each(|_| work());
        cpu_time() - started
    });
}

fn block() -> Block {
    let (mut rng, mut data, mut spans) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    while data.len() < 1 << 20 {
        let (seq, trace, ms) = (spans.len(), rng.u128(..), rng.u16(..));
        let line = format!(
            r#"{{"time":"2027-01-01T00:00:00Z","seq":{seq},"level":"INFO","trace":"{trace:032x}","ms":{ms},"message":"request handled","path":"/api/v1/orders"}}"#
        );
        spans.push(Span { start: data.len() as u32, len: line.len() as u32 });
        data.extend(line.bytes().chain([b'\n']));
    }
    Block::new(Origin::default(), 0, data, spans)
}

fn scratch() -> TempDir {
    // Not the system's temporary folder, which may be in memory.
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn consumer(dir: &TempDir) -> Consumer {
    let queue = DataFolder::open(Arc::new(OsFileSystem), dir.path()).unwrap().open_queue("bench", Limits::default());
    queue.unwrap().consumer("out", ConsumerOptions::default()).unwrap()
}

fn append(queue: &Arc<Queue>, block: &Block) {
    let new = NewBlock { origin: &block.origin, received_us: 0, data: &block.data, spans: &block.spans };
    let (appender, position) = (queue.appender("in"), [StateUpdate { key: vec![0; 16], value: Some(vec![0; 64]) }]);
    for _ in 0..BLOCKS {
        appender.append(&[new], &position).unwrap();
    }
    queue.commit().unwrap();
}

fn durable_append(criterion: &mut Criterion) {
    let block = block();
    let mut group = criterion.benchmark_group("durable_append");
    group.throughput(Throughput::Bytes(BLOCKS * block.bytes()));
    group.bench_function("queue", |bencher| {
        let dir = scratch();
        let consumer = consumer(&dir);
        iter_cpu(bencher, || {
            let previous = consumer.pending(Stream::Records).range;
            append(consumer.queue(), &block);
            consumer.advance_over(Stream::Records, previous, 0, DeadLetters::new()).unwrap();
            consumer.queue().clean(0).unwrap();
        });
    });
    group.bench_function("redb", |bencher| {
        let (dir, mut next) = (scratch(), BLOCKS);
        let db = redb::Database::create(dir.path().join("db")).unwrap();
        iter_cpu(bencher, || {
            let transaction = db.begin_write().unwrap();
            let mut table = transaction.open_table(redb::TableDefinition::<u64, &[u8]>::new("log")).unwrap();
            for key in next..next + BLOCKS {
                table.insert(key, &block.data[..]).unwrap();
                table.remove(key - BLOCKS).unwrap();
            }
            drop(table);
            transaction.commit().unwrap();
            next += BLOCKS;
        });
    });
    group.bench_function("sled", |bencher| {
        let (dir, mut next) = (scratch(), BLOCKS);
        let db = sled::open(dir.path()).unwrap();
        iter_cpu(bencher, || {
            for key in next..next + BLOCKS {
                db.insert(key.to_be_bytes(), &block.data[..]).unwrap();
                db.remove((key - BLOCKS).to_be_bytes()).unwrap();
            }
            db.flush().unwrap();
            next += BLOCKS;
        });
    });
}

fn read(criterion: &mut Criterion) {
    let (block, dir) = (block(), scratch());
    let consumer = consumer(&dir);
    append(consumer.queue(), &block);
    let range = consumer.pending(Stream::Records).range;
    criterion.benchmark_group("read").throughput(Throughput::Bytes(range.bytes())).bench_function("queue", |bencher| {
        iter_cpu(bencher, || consumer.read(Stream::Records, range).for_each(|run| drop(black_box(run.unwrap()))));
    });
}

fn dead_letters(criterion: &mut Criterion) {
    let (block, dir) = (block(), scratch());
    let consumer = consumer(&dir);
    let mut group = criterion.benchmark_group("dead_letters");
    group.throughput(Throughput::Elements(BLOCKS * block.len() as u64)).bench_function("store_and_purge", |bencher| {
        iter_cpu(bencher, || {
            let mut letters = DeadLetters::new();
            for index in (0..BLOCKS).flat_map(|_| 0..block.len()) {
                letters.push(&block, index, None, "the pattern does not match");
            }
            consumer.advance_over(Stream::Records, Range::default(), 0, letters).unwrap();
            consumer.queue().purge_letters(&LetterFilter::default()).unwrap();
        });
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(3));
    targets = durable_append, read, dead_letters
}
criterion_main!(benches);
