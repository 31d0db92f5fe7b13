//! `/metrics`, `/healthz` and `/readyz`.

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::task::JoinSet;

use super::{Daemon, Shared};
use crate::admin::report::{DestinationReport, QueueReport};
use crate::config::Listen;
use crate::deliver;
use crate::metrics::{Page, Scope};
use crate::stop::runtime;

/// Dropping it closes the listener.
pub struct Exporter(Option<(Listen, JoinSet<()>)>);

impl Exporter {
    pub fn start(listen: Option<Listen>, daemon: Shared) -> Result<Self> {
        let Some(listen) = listen else { return Ok(Self(None)) };
        let listener = runtime().block_on(tokio::net::TcpListener::bind(listen.0));
        let listener = listener.with_context(|| format!("metrics: cannot listen on {}", listen.0))?;
        tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
        let routes = Router::new()
            .route("/metrics", get(|State(daemon)| answer(daemon, metrics)))
            .route("/healthz", get(|State(daemon)| answer(daemon, |_| Ok("ok\n".to_owned()))))
            .route("/readyz", get(|State(daemon)| answer(daemon, readiness)));
        let mut serving = JoinSet::new();
        serving
            .spawn_on(async move { drop(axum::serve(listener, routes.with_state(daemon)).await) }, runtime().handle());
        Ok(Self(Some((listen, serving))))
    }

    pub fn move_to(&mut self, listen: Option<Listen>, daemon: &Shared) -> Result<()> {
        let current = self.0.as_ref().map(|(current, _)| *current);
        if current == listen {
            return Ok(());
        }
        // Closed first, since 0.0.0.0 can't be bound while 127.0.0.1 has the same port.
        if let Some((_, mut serving)) = self.0.take() {
            runtime().block_on(serving.shutdown());
        }
        match Self::start(listen, daemon.clone()) {
            Ok(moved) => *self = moved,
            Err(error) => {
                *self = Self::start(current, daemon.clone())?;
                return Err(error);
            }
        }
        Ok(())
    }
}

async fn answer(daemon: Shared, page: fn(&Daemon) -> Result<String>) -> Response {
    match tokio::task::spawn_blocking(move || page(&daemon.lock())).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")).into_response(),
    }
}

/// Ready means able to take records. A destination that is down doesn't count: the queue is there for that.
fn readiness(daemon: &Daemon) -> Result<String> {
    daemon.stop.check()?;
    for (task_name, task) in &daemon.tasks {
        if let Some((name, _)) = task.sources.iter().find(|(_, slot)| slot.is_wanted() && slot.failure.lock().is_some())
        {
            anyhow::bail!("source {name} of task {task_name} is failing; see qctl inspect");
        }
    }
    Ok("ready\n".to_owned())
}

fn metrics(daemon: &Daemon) -> Result<String> {
    let (inspection, mut page) = (daemon.inspect()?, Page::default());
    let build = Scope::default();
    build.gauge("build_info", "Always 1, with the version as a label.").set(1.0);
    page.add(&build, &[("version", env!("CARGO_PKG_VERSION"))]);
    let set = |name, help, value: f64| daemon.metrics.gauge(name, help).set(value);
    set("uptime_seconds", "Time since the daemon started.", daemon.started.elapsed().as_secs_f64());
    set("config_error", "1 while the config file is not the one in use.", daemon.config_error.is_some().into());
    set(
        "left_behind",
        "Stored tasks, sources and destinations that the config lacks.",
        inspection.left_behind.len() as f64,
    );
    page.add(&daemon.metrics, &[]);

    for report in &inspection.tasks {
        let config = daemon.config.as_ref().and_then(|config| config.tasks.get(&report.name));
        let (Some(task), Some(config)) = (daemon.tasks.get(&report.name), config) else { continue };
        let own = config.labels.iter().map(|(name, value)| (name.as_ref(), value.as_str()));
        let labels: Vec<_> = std::iter::once(("task", report.name.as_str())).chain(own).collect();
        measure_queue(&task.live.metrics, &report.queue);
        page.add(&task.live.metrics, &labels);
        for (name, slot) in task.sources.iter().filter(|(_, slot)| slot.is_wanted()) {
            slot.metrics.gauge("source_up", "0 while the source is failing.").set(slot.failure.lock().is_none().into());
            page.add(&slot.metrics, &[&labels[..], &[("source", name)]].concat());
        }
        for destination in &report.destinations {
            let Some(running) = task.destinations.get(&destination.name).filter(|to| to.slot.is_wanted()) else {
                continue;
            };
            measure_destination(&running.slot.metrics, destination);
            page.add(&running.slot.metrics, &[&labels[..], &[("destination", &destination.name)]].concat());
        }
    }
    Ok(page.render())
}

fn measure_queue(scope: &Scope, queue: &QueueReport) {
    let set = |name, help, value: f64| scope.gauge(name, help).set(value);
    set("queue_bytes", "Size of the queue on disk.", queue.bytes as f64);
    set(
        "queue_undelivered_bytes",
        "The part of the queue that a destination still needs.",
        queue.undelivered_bytes as f64,
    );
    set("queue_limit_bytes", "The size at which the sources pause.", queue.limit_bytes as f64);
    set("queue_records", "Records that a destination still needs.", queue.records as f64);
    set("queue_segments", "Segment files of the queue.", queue.segments as f64);
    set("queue_full", "1 while a full queue or disk pauses the sources.", queue.full.into());
    let rebuilds = scope.counter("queue_rebuilds_total", "Times that the state database was lost, damaged or stale.");
    rebuilds.inc_by(queue.rebuilds.saturating_sub(rebuilds.get()));
}

fn measure_destination(scope: &Scope, destination: &DestinationReport) {
    let set = |name, help, value: f64| scope.gauge(name, help).set(value);
    set("destination_lag_records", "Records not yet delivered.", destination.lag_records as f64);
    set("destination_lag_bytes", "Size of the records not yet delivered.", destination.lag_bytes as f64);
    set("destination_lag_seconds", "Age of the oldest record not yet delivered.", destination.lag_seconds as f64);
    set("destination_dead_letters", "Dead letters that are stored now.", destination.dead_letters as f64);
    set("destination_up", "0 while deliveries are failing.", (destination.state != deliver::State::Retrying).into());
    set("destination_paused", "1 while an operator holds it.", (destination.state == deliver::State::Paused).into());
}
