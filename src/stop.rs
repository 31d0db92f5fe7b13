//! Telling a component to stop, and the runtime that its thread waits on.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

/// The one async runtime. Sources and consumers are plain threads that hand it their network I/O.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(crate::host::threads()).thread_name("io").enable_all();
        builder.build().expect("the system allows a few threads")
    });
    &RUNTIME
}

/// The error of work that was cut short because its component was told to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

/// A component's order to stop. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Stop(CancellationToken);

impl Stop {
    /// An order that follows this one, and can also be given by itself.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn stop(&self) {
        self.0.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.0.is_cancelled()
    }

    pub fn check(&self) -> Result<(), Stopped> {
        if self.is_stopped() { Err(Stopped) } else { Ok(()) }
    }

    pub async fn stopped(&self) {
        self.0.cancelled().await;
    }

    /// Runs `future`, dropping it if the order comes first.
    pub async fn unless_stopped<F: Future>(&self, future: F) -> Result<F::Output, Stopped> {
        self.0.run_until_cancelled(future).await.ok_or(Stopped)
    }

    /// [`Self::unless_stopped`] for a plain thread. Not for use inside async code.
    pub fn block_on<F: Future>(&self, future: F) -> Result<F::Output, Stopped> {
        runtime().block_on(self.unless_stopped(future))
    }

    /// [`Self::block_on`], with `None` if the deadline comes first.
    pub fn block_until<F: Future>(&self, deadline: Instant, future: F) -> Result<Option<F::Output>, Stopped> {
        self.block_on(async { tokio::time::timeout_at(deadline.into(), future).await.ok() })
    }

    pub fn sleep(&self, duration: Duration) -> Result<(), Stopped> {
        self.block_on(async { tokio::time::sleep(duration).await })
    }
}
