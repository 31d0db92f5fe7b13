//! Opening a container's files the moment that they appear, since `docker run --rm` can be over before the next scan.
//!
//! To the tailer this is the file system, in which a removed folder keeps the logs that it has yet to open.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::source::file::disk::{Child, Disk, FileId, Handle, Kind, Micros, SECOND, Stat};
use crate::source::file::linux::{Linux, open_regular};
use crate::source::file::track::Tracker;
use crate::source::file::watch::has_events;
use crate::stop::{Stop, runtime};

/// Docker's description of a container, beside its log.
pub const DOCKER_CONFIG: &str = "config.v2.json";
/// How long a file is held after the first scan that could have found it.
const HOLD: Micros = 20 * SECOND;

type Files = BTreeMap<PathBuf, Held>;

struct Held {
    file: File,
    /// The steady time of that scan.
    since: Option<Micros>,
}

#[derive(Default)]
pub struct Lookout {
    files: Arc<Mutex<Files>>,
    stop: Stop,
}

impl Lookout {
    /// Each root comes with the number of folders between it and the files. At most `limit` files are held.
    pub fn watch<'a>(&self, roots: impl Iterator<Item = (&'a Path, usize)>, wants_logs: bool, limit: usize) {
        let Ok(inotify) = Inotify::init() else { return };
        let mut watch = Watch { inotify, folders: HashMap::new(), files: self.files.clone(), wants_logs, limit };
        roots.for_each(|(root, depth)| watch.enter(root, depth, false));
        let stop = self.stop.clone();
        runtime().spawn(async move { stop.unless_stopped(watch.run()).await });
    }

    /// Lets go of the files that are old or followed. To be called before each scan.
    pub fn expire(&self, tracker: &Tracker, now: Micros) {
        self.files.lock().retain(|path, held| {
            let is_it = |id| held.file.stat().is_ok_and(|stat| stat.id == tracker.trails[id].saved.file);
            !tracker.trail_at(path).is_some_and(is_it) && now - *held.since.get_or_insert(now) < HOLD
        });
    }

    /// The folders in `root`, and those that have been removed while a file of theirs is held.
    pub fn folders(&self, root: &Path) -> Vec<PathBuf> {
        let children = Linux.list(root).into_iter().flatten().filter(|child| child.kind != Kind::File);
        let mut folders: Vec<_> = children.map(|child| root.join(child.name)).collect();
        let files = self.files.lock();
        folders.extend(below(&files, root).filter_map(|(_, rest, _)| Some(root.join(rest.iter().next()?))));
        folders
    }

    /// A file's content, or the last that it had.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        std::fs::read(path).ok().or_else(|| {
            let files = self.files.lock();
            let file = &files.get(path)?.file;
            let mut content = vec![0; file.stat().ok()?.size as usize];
            file.read_at(0, &mut content).ok().map(|_| content)
        })
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        self.stop.stop();
    }
}

/// The files at or below `path`, each with the rest of its path.
fn below<'a>(files: &'a Files, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Path, &'a File)> {
    let from = files.range(path.to_owned()..);
    from.map_while(move |(full, held)| Some((full.as_path(), full.strip_prefix(path).ok()?, &held.file)))
}

/// Of those, the logs whose folder is gone.
fn orphans<'a>(files: &'a Files, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a File)> {
    let is_orphan = |full: &Path| is_log(full) && full.parent().is_some_and(|folder| !folder.exists());
    below(files, path).filter(move |(full, ..)| is_orphan(full)).map(|(_, rest, file)| (rest, file))
}

/// A live log, or a generation that isn't compressed.
fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.ends_with(".log") || (name.contains(".log.") && name.ends_with(|last: char| last.is_ascii_digit()))
}

impl Disk for Lookout {
    fn list(&self, folder: &Path) -> io::Result<Vec<Child>> {
        let (listed, files) = (Linux.list(folder), self.files.lock());
        let mut orphans = orphans(&files, folder).peekable();
        let mut children = if orphans.peek().is_some() { listed.unwrap_or_default() } else { listed? };
        for (rest, file) in orphans {
            let name = rest.iter().next().unwrap_or_default();
            if children.iter().all(|child| child.name != name) {
                let kind = if rest == Path::new(name) { Kind::File } else { Kind::Folder };
                children.push(Child { name: name.to_owned(), inode: file.stat()?.id.inode, kind });
            }
        }
        Ok(children)
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        Linux.stat(path).or_else(|error| match orphans(&self.files.lock(), path).next() {
            None => Err(error),
            Some((rest, file)) if rest.as_os_str().is_empty() => file.stat(),
            Some(_) => {
                let id = FileId { inode: xxh3_64(path.as_os_str().as_encoded_bytes()), ..FileId::default() };
                Ok(Stat { id, kind: Kind::Folder, ..Stat::default() })
            }
        })
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Linux.resolve(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Handle>> {
        Linux.open(path).or_else(|error| match orphans(&self.files.lock(), path).next() {
            Some((_, file)) => Ok(Box::new(file.try_clone()?)),
            None => Err(error),
        })
    }
}

struct Watch {
    inotify: Inotify,
    /// Each with the number of folders between it and the files.
    folders: HashMap<WatchDescriptor, (PathBuf, usize)>,
    files: Arc<Mutex<Files>>,
    wants_logs: bool,
    limit: usize,
}

impl Watch {
    async fn run(mut self) {
        let mut buffer = [0; 4096];
        while has_events(&self.inotify).await.is_some() {
            for event in self.inotify.read_events(&mut buffer).into_iter().flatten() {
                if event.mask.contains(EventMask::IGNORED) {
                    self.folders.remove(&event.wd);
                } else if let (Some((folder, depth)), Some(name)) = (self.folders.get(&event.wd), event.name) {
                    let (path, depth) = (folder.join(name), *depth);
                    self.meet(path, depth, true);
                }
            }
        }
    }

    fn enter(&mut self, folder: &Path, depth: usize, is_new: bool) {
        let events = WatchMask::CREATE | WatchMask::MOVED_TO | WatchMask::ONLYDIR;
        let Ok(watch) = self.inotify.watches().add(folder, events) else { return };
        self.folders.insert(watch, (folder.to_owned(), depth));
        for child in Linux.list(folder).into_iter().flatten() {
            self.meet(folder.join(child.name), depth, is_new);
        }
    }

    fn meet(&mut self, path: PathBuf, depth: usize, is_new: bool) {
        if depth > 0 {
            return self.enter(&path, depth - 1, is_new);
        }
        let is_wanted = is_new && (path.ends_with(DOCKER_CONFIG) || (self.wants_logs && is_log(&path)));
        let Some(Ok(file)) = is_wanted.then(|| open_regular(&path)) else { return };
        let mut files = self.files.lock();
        if files.len() < self.limit || files.contains_key(&path) {
            files.insert(path, Held { file, since: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, Instant};

    use shipq_storage::Origin;

    use super::*;
    use crate::source::file::Options;
    use crate::source::file::disk::Now;
    use crate::source::file::tailer::Tailer;
    use crate::source::file::track::Checkpoint;

    #[test]
    fn a_container_that_comes_and_goes_between_two_scans_is_read_once() {
        let (root, lookout) = (tempfile::tempdir().unwrap(), Arc::new(Lookout::default()));
        lookout.watch([(root.path(), 2)].into_iter(), true, 10);
        let options: Options = crate::config::from_yaml("paths: ['*/*/*.log']", root.path()).unwrap();
        let tracker = Tracker::new(lookout.clone(), options.rules(&[]), 10, &[]).unwrap();
        let mut tailer = Tailer::new(tracker, options.reading(false), |_: &Checkpoint| Origin::default());
        tailer.scan(Now::read(), true);

        // The second is compared with what is remembered of the first before it is followed.
        for (name, held) in [("first", 2), ("second", 3)] {
            let (folder, started) = (root.path().join(name).join("app"), Instant::now());
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(DOCKER_CONFIG), name).unwrap();
            fs::write(folder.join("0.log"), format!("{name}\n")).unwrap();
            while lookout.files.lock().len() < held {
                assert!(started.elapsed() < Duration::from_secs(60), "the files were not opened");
                std::thread::sleep(Duration::from_millis(1));
            }
            fs::remove_dir_all(root.path().join(name)).unwrap();
            for _ in 0..3 {
                lookout.expire(&tailer.tracker, 0);
                tailer.scan(Now::read(), false);
                tailer.read(Now::read(), 4096);
            }
            assert_eq!(lookout.read(&folder.join(DOCKER_CONFIG)).unwrap(), name.as_bytes());
        }
        let blocks = tailer.batch.to_blocks(0);
        assert_eq!(blocks.iter().map(|block| block.raw(0)).collect::<Vec<_>>(), [&b"first"[..], b"second"]);
        assert_eq!(lookout.folders(root.path()), ["first", "second"].map(|name| root.path().join(name)));
        lookout.expire(&tailer.tracker, HOLD);
        assert!(lookout.folders(root.path()).is_empty());
    }
}
