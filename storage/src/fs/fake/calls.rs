//! The fake's side of the seam.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use parking_lot::MutexGuard;
use rustix::io::Errno;

use super::disk::{DirNode, FileNode, Node, NodeId, SECTOR_BYTES};
use super::{FakeFileSystem, Machine};
use crate::fs::{File, FileSystem, Open, Space};

impl FakeFileSystem {
    fn open_handle(&self, path: &Path, mode: Open) -> io::Result<Handle> {
        let mut machine = self.machine();
        machine.atomic_step()?;
        let id = match machine.disk.find(path) {
            Err(_) if mode == Open::Create => {
                machine.changes += 1;
                machine.disk.create(path, Node::File(FileNode::default()))?
            }
            other => other?,
        };
        Ok(Handle { fs: self.clone(), id, process: machine.process })
    }
}

impl FileSystem for FakeFileSystem {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(self.open_handle(path, mode)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.change_step()?;
        machine.disk.create(path, Node::Dir(DirNode::default())).map(drop)
    }

    fn make_private(&self, _: &Path) -> io::Result<()> {
        self.machine().change_step()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let mut machine = self.machine();
        machine.atomic_step()?;
        let id = machine.disk.find(dir)?;
        // Backwards, since no caller may count on the order.
        Ok(machine.disk.dir(id)?.cache.keys().rev().cloned().collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.change_step()?;
        if from.parent() != to.parent() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let (id, new_name) = (machine.disk.find(from)?, machine.disk.parent(to)?.1);
        let (dir, old_name) = machine.disk.parent(from)?;
        dir.rebind(vec![(old_name, None), (new_name, Some(id))]);
        Ok(())
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.change_step()?;
        let id = machine.disk.find(from)?;
        machine.disk.link(to, id)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        machine.change_step()?;
        machine.disk.find(path)?;
        let (dir, name) = machine.disk.parent(path)?;
        dir.rebind(vec![(name, None)]);
        Ok(())
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        self.list(dir)?.iter().try_for_each(|name| self.remove_file(&dir.join(name)))?;
        self.remove_file(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut machine = self.machine();
        let id = machine.disk.find(dir)?;
        machine.sync(id, Location::caller())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let handle = self.open_handle(path, Open::Create)?;
        if !self.machine().locks.insert(handle.id) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock(handle)))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let mut machine = self.machine();
        machine.atomic_step()?;
        Ok(Space { available_bytes: machine.available_bytes(), total_bytes: 1 << 40 })
    }

    fn random(&self) -> u64 {
        self.machine().rng.u64(..)
    }

    fn now_us(&self) -> i64 {
        self.machine().now_us
    }

    fn sleep_us(&self, us: u64) {
        self.advance_clock(us as i64);
    }
}

struct Lock(Handle);

impl Drop for Lock {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.0.machine() {
            machine.locks.remove(&self.0.id);
        }
    }
}

#[derive(Debug)]
struct Handle {
    fs: FakeFileSystem,
    id: NodeId,
    process: u64,
}

impl Handle {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.fs.machine();
        if machine.process == self.process { Ok(machine) } else { Err(Errno::BADF.into()) }
    }

    /// How large the file can get.
    fn max_size(&self, machine: &mut Machine) -> io::Result<u64> {
        Ok(machine.available_bytes() + machine.disk.file(self.id)?.cache.len() as u64)
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        let mut machine = self.machine()?;
        machine.atomic_step()?;
        Ok(machine.disk.file(self.id)?.cache.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut machine = self.machine()?;
        machine.atomic_step()?;
        let end = offset + buffer.len() as u64;
        let mut spoiled =
            machine.bad_blocks.iter().filter(|(id, _, until_us)| *id == self.id && machine.now_us < *until_us);
        if spoiled.any(|(_, bad, _)| bad.start < end && offset < bad.end) {
            return Err(Errno::IO.into());
        }
        let rest = machine.disk.file(self.id)?.cache.get(offset as usize..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.changes += 1;
        let (mut fault, mut bytes) = (machine.step()?, parts.concat());
        if fault.is_some() {
            // The kernel copies whole pages. Sectors stand in for them, since the tests' writes are small.
            let end = offset as usize + machine.rng.usize(..=bytes.len() * 2);
            bytes.truncate((end - end % SECTOR_BYTES).saturating_sub(offset as usize));
        }
        let room = self.max_size(&mut machine)?.saturating_sub(offset) as usize;
        if bytes.len() > room {
            bytes.truncate(room);
            fault = Some(Errno::NOSPC.into());
        }
        if !bytes.is_empty() {
            machine.disk.file(self.id)?.write(offset as usize, &bytes);
        }
        fault.map_or(Ok(()), Err)
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.change_step()?;
        if bytes > self.max_size(&mut machine)? {
            return Err(Errno::NOSPC.into());
        }
        machine.disk.file(self.id)?.resize(bytes as usize);
        Ok(())
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        self.set_size(bytes.max(self.size()?))
    }

    fn sync(&self) -> io::Result<()> {
        self.machine()?.sync(self.id, Location::caller())
    }

    fn drop_cache(&self) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.atomic_step()?;
        machine.disk.file(self.id)?.drop_cache();
        Ok(())
    }
}
