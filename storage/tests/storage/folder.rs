//! The data folder, on the real file system.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use shipq_storage::fs::fake::FakeFileSystem;
use shipq_storage::*;

use crate::rig::{self, Rig, append, edit, segments};

fn open(path: &Path) -> Result<DataFolder> {
    DataFolder::open(Arc::new(OsFileSystem), path)
}

#[test]
fn it_is_private_and_locked_for_as_long_as_a_queue_is_open() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a/b");
    let queue = open(&path).unwrap().open_queue("app", Limits::default()).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(matches!(open(&path), Err(Error::InUse { .. })));
    drop(queue);
    assert_eq!(open(&path).unwrap().queue_names().unwrap(), ["app"]);
}

#[test]
fn opening_an_existing_folder_never_creates_one() {
    let dir = tempfile::tempdir().unwrap();
    for path in [dir.path(), &dir.path().join("absent")] {
        assert!(matches!(DataFolder::open_existing(Arc::new(OsFileSystem), path), Err(Error::NotADataFolder { .. })));
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_unknown_format_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("FORMAT"), "shipq data folder, format 3\n").unwrap();
    assert!(matches!(open(dir.path()), Err(Error::UnknownFormat { found, .. }) if found == "3"));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_segment_of_an_unknown_format_is_refused_untouched() {
    let Rig { fs, queue } = Rig::new(Limits::default());
    append(&queue.appender("in"), 0..1).unwrap();
    fs.restart();
    edit(&fs, &segments(&fs)[0], |bytes| {
        bytes[8] = 3;
        let crc = crc32fast::hash(&bytes[..20]);
        bytes[20..24].copy_from_slice(&crc.to_le_bytes());
    });
    let files = |fs: &FakeFileSystem| (fs.contents(&segments(fs)[0]), fs.contents(&rig::file("state.redb")));
    let before = files(&fs);
    assert!(matches!(rig::open(&fs, Limits::default()), Err(Error::UnknownFormat { .. })));
    assert!(files(&fs) == before);
}

#[test]
fn nothing_is_written_through_a_symbolic_link() {
    let dir = tempfile::tempdir().unwrap();
    let (data, elsewhere) = (dir.path().join("data"), dir.path().join("elsewhere"));
    std::fs::create_dir_all(data.join("queues/app")).unwrap();
    std::os::unix::fs::symlink(&elsewhere, data.join("queues/app/state.redb")).unwrap();
    assert!(open(&data).unwrap().open_queue("app", Limits::default()).is_err());
    assert!(!elsewhere.exists());
}

#[test]
fn a_task_name_is_only_ever_a_name() {
    let dir = tempfile::tempdir().unwrap();
    let folder = open(&dir.path().join("data")).unwrap();
    let names = ["..", "../../up", "100%", "journal é"];
    for name in names {
        assert_eq!(
            folder.open_queue(name, Limits::default()).unwrap().path().parent(),
            Some(&*folder.path().join("queues"))
        );
    }
    assert_eq!(folder.queue_names().unwrap(), names);
}

#[test]
pub fn a_queue_can_be_renamed_or_removed_once_it_is_out_of_use() {
    let fs = rig::machine();
    let open = || DataFolder::open(Arc::new(fs.clone()), "/data").unwrap();
    let folder = open();
    let queue = folder.open_queue("old", rig::limit(5 << 20)).unwrap();
    append(&queue.appender("in"), 0..3).unwrap();
    queue.commit().unwrap();
    assert!(folder.rename_queue("old", "new").is_err());
    drop(queue);
    folder.rename_queue("old", "new").unwrap();
    fs.lose_power(Some(fs::fake::Survival::Nothing));

    let folder = open();
    let stats = folder.open_stored_queue("new").unwrap().stats();
    assert_eq!((stats.end.record, stats.max_bytes), (3, 5 << 20));
    folder.remove_queue("new").unwrap();
    assert!(matches!(folder.open_stored_queue("new"), Err(Error::NotFound { .. })));
    assert_eq!(fs.names(Path::new("/data/queues")), Vec::<String>::new());
}

#[test]
fn a_removal_that_a_crash_cut_short_is_finished_at_the_next_start() {
    let dir = tempfile::tempdir().unwrap();
    open(dir.path()).unwrap().open_queue("app", Limits::default()).unwrap();
    std::fs::rename(dir.path().join("queues/app"), dir.path().join("queues/.removed")).unwrap();
    open(dir.path()).unwrap();
    assert_eq!(dir.path().join("queues").read_dir().unwrap().count(), 0);
}
