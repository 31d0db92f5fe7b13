//! `qctl`'s end: it asks the daemon if one runs, and opens the data folder if none does.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use serde::de::DeserializeOwned;

use super::{Replies, Request, socket, verbs};
use crate::config::Config;
use crate::daemon::{AsOwner, Daemon};

/// How long to wait while the folder is locked by a daemon that is starting or stopping, or by another `qctl`.
const PATIENCE: Duration = Duration::from_secs(15);

/// It holds nothing between requests, so a question to the operator never keeps a daemon from starting.
pub struct Client {
    pub data_dir: PathBuf,
    /// With no daemon up, it tells which names are left behind.
    pub config: Option<Config>,
}

/// The process that answers on the folder's socket.
pub fn running_daemon(data_dir: &Path) -> Option<i32> {
    let stream = socket::with_address(data_dir, UnixStream::connect).ok()?;
    Some(rustix::net::sockopt::socket_peercred(&stream).ok()?.pid.as_raw_nonzero().get())
}

impl Client {
    /// For a request with one answer.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let mut last = Last(b"null".to_vec());
        self.stream(request, &mut last)?;
        serde_json::from_slice(&last.0).context("cannot read the daemon's answer; is it the same version as qctl?")
    }

    pub fn stream(&self, request: &Request, replies: &mut dyn Replies) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match socket::with_address(&self.data_dir, UnixStream::connect) {
                // A daemon that is exiting can accept and then say nothing. To ask what is so again is harmless.
                Ok(stream) => match converse(&stream, request, replies) {
                    Err(error)
                        if error.is::<Silent>() && matches!(request, Request::Inspect) && Instant::now() < deadline => {
                    }
                    outcome => return outcome,
                },
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    bail!("cannot open {}: permission denied; run qctl as the daemon's user", self.data_dir.display())
                }
                Err(_) => {
                    let _as_owner = AsOwner::of(&self.data_dir);
                    match Daemon::offline(&self.data_dir, self.config.clone()) {
                        Err(shipq_storage::Error::InUse { .. }) if Instant::now() < deadline => {}
                        Err(error @ shipq_storage::Error::NotADataFolder { .. }) => {
                            bail!("{error}; has shipq run yet?")
                        }
                        opened => return verbs::execute(&opened?, request.clone(), replies),
                    }
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon stopped before it had answered")]
struct Silent;

fn converse(mut stream: &UnixStream, request: &Request, replies: &mut dyn Replies) -> Result<()> {
    // If this fails, the daemon's reason is waiting to be read.
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes()).ok();
    let (mut reader, mut line) = (BufReader::with_capacity(64 << 10, stream), Vec::new());
    loop {
        line.clear();
        reader.read_until(b'\n', &mut line).map_err(|_| Silent)?;
        match &line[..] {
            [socket::VALUE, json @ .., b'\n'] => replies.send(json)?,
            [socket::PAUSE, b'\n'] => replies.flush()?,
            [socket::END, json @ .., b'\n'] => {
                return serde_json::from_slice::<Option<String>>(json)?.map_or(Ok(()), |why| Err(anyhow!(why)));
            }
            _ => bail!(Silent),
        }
    }
}

struct Last(Vec<u8>);

impl Replies for Last {
    fn send(&mut self, json: &[u8]) -> Result<()> {
        json.clone_into(&mut self.0);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
