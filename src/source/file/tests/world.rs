//! A file system in memory. It gives inodes out again as soon as it can, and lets others act between any two calls.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::source::file::disk::{Child, Disk, FileId, Handle, Kind, Micros, Now, SECOND, Stat};

pub const FOLDER: &str = "/logs";

#[derive(Default)]
pub struct Node {
    pub data: Vec<u8>,
    born: Micros,
    pub modified: Micros,
    pub readers: usize,
    writers: usize,
}

pub type Action = Box<dyn FnOnce(&mut World) + Send>;

#[derive(Default)]
pub struct World {
    pub time: Micros,
    pub booted: Micros,
    pub device: u64,
    pub hides_births: bool,
    pub hides_writers: bool,
    pub nodes: BTreeMap<u64, Node>,
    pub names: BTreeMap<String, u64>,
    /// What inotify would report.
    pub events: Vec<PathBuf>,
    /// What writers and rotators have yet to do.
    pub script: VecDeque<Action>,
    /// Decides, with this chance at each call, that they act first.
    pub interference: Option<(fastrand::Rng, f64)>,
}

impl World {
    pub fn now(&self) -> Now {
        Now { wall: self.time, steady: self.time }
    }

    pub fn act(&mut self) {
        if let Some(action) = self.script.pop_front() {
            self.time += 4000;
            action(self);
        }
    }

    pub fn create(&mut self, name: &str) -> u64 {
        self.remove(name);
        let names = &self.names;
        self.nodes.retain(|inode, node| node.readers + node.writers > 0 || names.values().any(|named| named == inode));
        let inode = (1..).find(|inode| !self.nodes.contains_key(inode)).unwrap();
        self.time += 1;
        self.nodes.insert(inode, Node { born: self.time, modified: self.time, ..Node::default() });
        self.names.insert(name.to_owned(), inode);
        inode
    }

    pub fn remove(&mut self, name: &str) {
        self.names.remove(name);
        self.events.push(path(name));
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(inode) = self.names.remove(from) {
            self.names.insert(to.to_owned(), inode);
            self.events.extend([path(from), path(to)]);
        }
    }

    pub fn change(&mut self, inode: u64, edit: impl FnOnce(&mut Node)) {
        self.events.extend(self.names.iter().filter(|entry| *entry.1 == inode).map(|entry| path(entry.0)));
        edit(self.nodes.get_mut(&inode).unwrap());
    }

    pub fn write(&mut self, inode: u64, bytes: &[u8]) {
        let time = self.time;
        self.change(inode, |node| {
            node.data.extend(bytes);
            node.modified = time;
        });
    }

    /// Creates the file if need be.
    pub fn append(&mut self, name: &str, bytes: impl AsRef<[u8]>) {
        let inode = self.names.get(name).copied().unwrap_or_else(|| self.create(name));
        self.write(inode, bytes.as_ref());
    }

    pub fn truncate(&mut self, name: &str) {
        self.change(self.names[name], |node| node.data.clear());
        self.append(name, "");
    }

    pub fn open_writer(&mut self, name: &str) -> u64 {
        let inode = self.names.get(name).copied().unwrap_or_else(|| self.create(name));
        self.nodes.get_mut(&inode).unwrap().writers += 1;
        inode
    }

    pub fn close_writer(&mut self, inode: u64) {
        self.change(inode, |node| node.writers -= 1);
    }

    pub fn data(&self, name: &str) -> Vec<u8> {
        self.nodes[&self.names[name]].data.clone()
    }

    fn stat(&self, inode: u64) -> Stat {
        let node = &self.nodes[&inode];
        let id = FileId { device: self.device, inode, born: (!self.hides_births).then_some(node.born) };
        Stat { id, kind: Kind::File, size: node.data.len() as u64, modified: node.modified }
    }

    fn inode(&self, path: &Path) -> io::Result<u64> {
        let name = path.strip_prefix(FOLDER).ok().and_then(Path::to_str);
        name.and_then(|name| self.names.get(name)).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

pub fn path(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(World { time: 1000 * SECOND, ..World::default() })))
    }

    pub fn get(&self) -> MutexGuard<'_, World> {
        self.0.lock()
    }

    fn call(&self) -> MutexGuard<'_, World> {
        let mut world = self.get();
        while world.interference.as_mut().is_some_and(|(random, chance)| random.f64() < *chance) {
            world.act();
        }
        world
    }
}

impl Disk for Shared {
    fn list(&self, _: &Path) -> io::Result<Vec<Child>> {
        Ok(self
            .call()
            .names
            .iter()
            .map(|(name, &inode)| Child { name: name.into(), inode, kind: Kind::File })
            .collect())
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        let world = self.call();
        if path == Path::new(FOLDER) {
            return Ok(Stat { kind: Kind::Folder, ..Stat::default() });
        }
        Ok(world.stat(world.inode(path)?))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.to_owned())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Handle>> {
        let mut world = self.call();
        let inode = world.inode(path)?;
        world.nodes.get_mut(&inode).unwrap().readers += 1;
        Ok(Box::new(Reader { world: self.clone(), inode }))
    }

    fn booted(&self) -> Micros {
        self.get().booted
    }
}

struct Reader {
    world: Shared,
    inode: u64,
}

impl Handle for Reader {
    fn stat(&self) -> io::Result<Stat> {
        Ok(self.world.call().stat(self.inode))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.world.call().nodes[&self.inode].data.read_at(offset, buffer)
    }

    fn has_writer(&self) -> Option<bool> {
        let world = self.world.call();
        (!world.hides_writers).then(|| world.nodes[&self.inode].writers > 0)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.world.get().nodes.get_mut(&self.inode).unwrap().readers -= 1;
    }
}
