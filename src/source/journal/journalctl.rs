//! Runs journalctl, which reads every journal format that the host's systemd can write.

use std::fs::File;
use std::io::BufReader;
use std::process::Stdio;

use anyhow::{Context as _, Result, bail};
use tokio::io::AsyncBufReadExt;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::export::Entry;
use crate::stop::{Stop, runtime};

const PIPE_BUFFER_BYTES: usize = 64 << 10;

/// A running journalctl. It is killed at the order to stop or when dropped, which ends its output.
pub struct Journalctl {
    pub output: BufReader<File>,
    exit: JoinHandle<Result<()>>,
    kill: Stop,
}

impl Journalctl {
    /// Reads one open file, whatever becomes of its name, or else this host's journal.
    pub fn start(file: Option<File>, arguments: &[String], stop: &Stop) -> Result<Self> {
        let _runtime = runtime().enter();
        let mut child = Command::new("journalctl")
            // Without `--merge`, `--follow` leaves out earlier boots.
            .args(["--output=export", "--all", "--merge", "--quiet", "--no-pager"])
            .args(file.is_some().then_some("--file=-"))
            .args(arguments)
            .env_remove("NOTIFY_SOCKET")
            // Ctrl-C is for the daemon, which then stops this in good order.
            .process_group(0)
            .stdin(file.map_or_else(Stdio::null, Stdio::from))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot run journalctl, which comes with systemd and must be on the PATH")?;
        let output = child.stdout.take().context("journalctl has no output")?.into_owned_fd()?;
        let kill = stop.child();
        let exit = tokio::spawn(supervise(child, kill.clone()).in_current_span());
        Ok(Self { output: BufReader::with_capacity(PIPE_BUFFER_BYTES, output.into()), exit, kill })
    }

    /// The cursor of the first entry from a `--cursor` on, or with none of the last entry. Empty if there is none.
    pub fn cursor(file: Option<File>, arguments: &[String], stop: &Stop) -> Result<String> {
        let one = ["--lines=1".to_owned(), "--output-fields=PRIORITY".to_owned()];
        let (mut journalctl, mut entry) = (Self::start(file, &[&one, arguments].concat(), stop)?, Entry::default());
        journalctl.read(&mut entry, 0)?;
        stop.check()?;
        Ok(entry.cursor().to_owned())
    }

    /// False at the end of the output, after which it must not be called again. There it fails if journalctl did.
    pub fn read(&mut self, entry: &mut Entry, max_bytes: usize) -> Result<bool> {
        if entry.read(&mut self.output, max_bytes).context("cannot read journalctl's output")? {
            return Ok(true);
        }
        runtime().block_on(&mut self.exit)?.map(|()| false)
    }
}

impl Drop for Journalctl {
    fn drop(&mut self) {
        self.kill.stop();
    }
}

async fn supervise(mut child: Child, kill: Stop) -> Result<()> {
    let stderr = child.stderr.take().context("journalctl has no error output")?;
    let mut last_words = String::new();
    let run = async {
        let mut lines = tokio::io::BufReader::new(stderr).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            last_words = format!(": {}", String::from_utf8_lossy(&line));
            tracing::warn!("journalctl{last_words}");
        }
        child.wait().await
    };
    match kill.unless_stopped(run).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(status) => bail!("journalctl ended with {}{last_words}", status?),
        Err(_) => Ok(child.kill().await?),
    }
}
