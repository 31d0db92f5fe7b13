//! The local store. `tests/e2e/s3` covers S3, against a real server.

use std::fs;
use std::io::Write;
use std::time::Duration;

use futures::executor::block_on;
use tempfile::TempDir;

use super::*;
use crate::deliver::Restage;

struct Fixture {
    dir: TempDir,
    store: Store,
}

impl Fixture {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(Location::Local(dir.path().join("lake")), S3Options::default());
        Self { dir, store }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.dir.path().join("lake").join(key)
    }

    /// Each file holds its own key.
    fn staging(&self, host: &str, keys: &[&str]) -> Staging {
        let staging = self.store.stage(&self.dir.path().join(host)).unwrap();
        for key in keys {
            let mut file = staging.create(key).unwrap();
            file.park();
            file.write_all(key.as_bytes()).unwrap();
            staging.keep(file);
        }
        staging
    }

    fn plan(&self, keys: &[&str]) -> Plan {
        Plan::from_bytes(&self.staging("host", keys).seal().unwrap().to_bytes()).unwrap()
    }

    /// Does the first rename of a publish, as if it had crashed there.
    fn publish_first(&self, plan: &Plan) {
        fs::rename(plan.staged_path(0), self.path(&plan.files[0].key)).unwrap();
    }

    fn keys(&self) -> Vec<String> {
        block_on(self.store.list("")).unwrap().into_iter().map(|entry| entry.key).collect()
    }

    fn hidden(&self) -> usize {
        let entries = fs::read_dir(self.path("")).unwrap();
        entries.filter(|entry| entry.as_ref().unwrap().file_name().to_str().unwrap().starts_with('.')).count()
    }
}

#[test]
fn files_show_only_once_published_and_publishing_repeats() {
    let lake = Fixture::new();
    let plan = lake.plan(&["dt=1/a.parquet", "dt=2/x/b.parquet"]);
    assert_eq!(lake.keys(), [""; 0]);
    for _ in 0..2 {
        block_on(lake.store.publish(&plan)).unwrap();
        assert_eq!(lake.keys(), ["dt=1/a.parquet", "dt=2/x/b.parquet"]);
    }
    assert_eq!(fs::read(lake.path("dt=1/a.parquet")).unwrap(), b"dt=1/a.parquet");
    assert_eq!(lake.hidden(), 0);
}

#[test]
fn files_that_a_reader_took_away_are_not_published_again() {
    let lake = Fixture::new();
    let plan = lake.plan(&["a", "b"]);
    lake.publish_first(&plan);
    for taken in ["a", "b"] {
        fs::remove_file(lake.path(taken)).unwrap();
        block_on(lake.store.publish(&plan)).unwrap();
    }
    assert_eq!(lake.keys(), [""; 0]);
}

#[test]
fn other_data_is_neither_overwritten_nor_taken_back() {
    let lake = Fixture::new();
    let plan = lake.plan(&["a", "b"]);
    fs::write(lake.path("b"), "x").unwrap();
    let error = block_on(lake.store.publish(&plan)).unwrap_err();
    assert!(format!("{error:#}").contains("other content"), "{error:#}");
    block_on(lake.store.abandon(&plan)).unwrap();
    assert_eq!((lake.keys(), lake.hidden()), (vec!["b".to_owned()], 0));
    assert_eq!(fs::read(lake.path("b")).unwrap(), b"x");
}

#[test]
fn a_marker_waits_for_every_file() {
    let lake = Fixture::new();
    let staging = lake.staging("host", &["dt=1/a"]);
    staging.mark("a.done").unwrap();
    let plan = staging.seal().unwrap();
    fs::write(lake.path("dt=1"), "in the way").unwrap();
    block_on(lake.store.publish(&plan)).unwrap_err();
    assert!(!lake.path("a.done").exists());
    fs::remove_file(lake.path("dt=1")).unwrap();
    block_on(lake.store.publish(&plan)).unwrap();
    assert_eq!(lake.keys(), ["a.done", "dt=1/a"]);
}

#[test]
fn deleted_staging_takes_the_batch_back_and_asks_for_it_again() {
    let lake = Fixture::new();
    let plan = lake.plan(&["a", "b"]);
    lake.publish_first(&plan);
    fs::remove_dir_all(plan.folder()).unwrap();
    assert!(block_on(lake.store.publish(&plan)).unwrap_err().is::<Restage>());
    assert_eq!(lake.keys(), [""; 0]);
}

#[test]
fn a_plan_is_finished_where_it_was_staged() {
    let lake = Fixture::new();
    let plan = lake.plan(&["a"]);
    block_on(Fixture::new().store.publish(&plan)).unwrap();
    assert_eq!(lake.keys(), ["a"]);
}

#[test]
fn a_batch_that_is_stuck_at_an_old_path_is_staged_again() {
    let lake = Fixture::new();
    let plan = lake.plan(&["dt=1/a"]);
    fs::write(lake.path("dt=1"), "in the way").unwrap();
    assert!(block_on(Fixture::new().store.publish(&plan)).unwrap_err().is::<Restage>());
    assert_eq!(lake.hidden(), 0);
}

#[test]
fn a_host_removes_its_own_leftovers_and_only_ancient_ones_of_others() {
    let lake = Fixture::new();
    let others = lake.staging("other", &["theirs"]).seal().unwrap();
    let ancient = lake.staging("gone", &["old"]).seal().unwrap();
    let last_year = SystemTime::now() - Duration::from_secs(365 * 86_400);
    fs::File::open(ancient.folder()).unwrap().set_modified(last_year).unwrap();
    std::mem::forget(lake.staging("host", &["crashed"]));
    let restarted = Store::new(lake.store.location().clone(), S3Options::default());
    drop(restarted.stage(&lake.dir.path().join("host")).unwrap());
    assert_eq!(lake.hidden(), 1);
    block_on(lake.store.publish(&others)).unwrap();
    assert_eq!(lake.keys(), ["theirs"]);
}

#[test]
fn racing_conditional_writes_lose_no_update() {
    let lake = Fixture::new();
    let increment = || loop {
        let current = block_on(lake.store.get("meta/count")).unwrap();
        let next = current.as_ref().map_or(0, |object| object.bytes[0]) + 1;
        let version = current.map(|object| object.version);
        if block_on(lake.store.put_if("meta/count", vec![next].into(), version.as_ref())).unwrap() {
            break;
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| increment()));
        }
    });
    assert_eq!((fs::read(lake.path("meta/count")).unwrap(), lake.hidden()), (vec![40], 0));
}

#[test]
fn objects_are_read_listed_and_deleted() {
    let lake = Fixture::new();
    block_on(async {
        let store = &lake.store;
        store.check().await.unwrap();
        assert!(!lake.path("").exists());
        store.put("a/b/c", Bytes::from("0123456789")).await.unwrap();
        store.put("d", Bytes::new()).await.unwrap();
        assert_eq!(store.get_range("a/b/c", 2..5).await.unwrap(), "234");
        assert!(store.get_range("a/b/c", 8..u64::MAX).await.is_err());
        assert_eq!((store.size("a/b/c").await.unwrap(), store.size("x").await.unwrap()), (Some(10), None));
        assert_eq!(store.folders("").await.unwrap(), ["a"]);
        assert_eq!(store.list("a").await.unwrap()[0].key, "a/b/c");
        assert!(store.at(store.location().join("d/e")).check().await.is_err());
        assert!(store.delete_folder("").await.is_err());
        store.delete_folder("a").await.unwrap();
        store.delete("missing").await.unwrap();
    });
    assert_eq!(lake.keys(), ["d"]);
}
