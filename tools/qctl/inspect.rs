//! `qctl inspect`.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use shipq::admin::report::{Inspection, QueueReport, TaskReport};
use shipq::cli::text::{age, bytes, count, printable, table};

use crate::output;
use crate::session::Session;

pub fn run(session: &Session) -> Result<()> {
    let inspection = session.inspect_selected()?;
    if session.options.json {
        return output::json(&inspection);
    }
    let out = &mut io::stdout().lock();
    writeln!(out, "{}", headline(&inspection))?;
    for task in &inspection.tasks {
        write_task(out, task)?;
    }
    let problems = problems(&inspection);
    if !problems.is_empty() {
        writeln!(out, "\nNeeds attention")?;
        problems.iter().try_for_each(|problem| writeln!(out, "  {problem}"))?;
    }
    Ok(())
}

pub fn headline(inspection: &Inspection) -> String {
    let folder = printable(&inspection.data_dir.to_string_lossy());
    match &inspection.daemon {
        Some(daemon) => {
            format!(
                "shipq {} is running on {folder} (process {}, up {})",
                daemon.version,
                daemon.pid,
                age(daemon.uptime_seconds)
            )
        }
        None => format!("shipq is not running on {folder}"),
    }
}

pub fn queue_summary(queue: &QueueReport) -> String {
    let waiting = match queue.records {
        0 => "nothing waiting".to_owned(),
        records => format!("{} records waiting, the oldest for {}", count(records), age(queue.age_seconds)),
    };
    format!(
        "{waiting}; {} of {} used{}",
        bytes(queue.bytes),
        bytes(queue.limit_bytes),
        if queue.full { ", FULL" } else { "" }
    )
}

/// The word that the JSON has for a state.
pub fn word(state: impl Serialize) -> String {
    serde_json::to_value(state).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

fn write_task(out: &mut dyn Write, task: &TaskReport) -> io::Result<()> {
    let known = |text: &Option<String>| text.clone().unwrap_or_else(|| "-".to_owned());
    writeln!(out, "\nTask {}: {}", printable(&task.name), queue_summary(&task.queue))?;
    if !task.sources.is_empty() {
        let rows = task.sources.iter().map(|source| {
            [
                source.name.clone(),
                known(&source.kind),
                word(source.state),
                count(source.records),
                bytes(source.unread_bytes),
            ]
        });
        table(out, "  ", ["SOURCE", "TYPE", "STATE", ">READ", ">UNREAD"], rows)?;
    }
    let rows = task.destinations.iter().map(|to| {
        let behind = if to.lag_records == 0 { "-".to_owned() } else { age(to.lag_seconds) };
        let [delivered, lag, letters] = [to.delivered, to.lag_records, to.dead_letters].map(count);
        [to.name.clone(), known(&to.kind), word(to.state), delivered, lag, behind, letters, known(&to.target)]
    });
    table(out, "  ", ["DESTINATION", "TYPE", "STATE", ">DELIVERED", ">LAG", ">BEHIND", ">DEAD LETTERS", "TARGET"], rows)
}

/// Everything that an operator should act on, safe to print.
pub fn problems(inspection: &Inspection) -> Vec<String> {
    let reload = inspection.daemon.iter().filter_map(|daemon| daemon.config_error.as_ref());
    let mut found: Vec<_> = reload.map(|error| format!("The config file is not the one in use: {error}")).collect();
    for task in &inspection.tasks {
        if task.queue.full {
            found.push(format!("{}: the queue or its disk is full, so the sources are paused", task.name));
        }
        if task.queue.rebuilds > 0 {
            found.push(format!(
                "{}: its state database was lost or damaged, and has been rebuilt; look at the disk",
                task.name
            ));
        }
        let sources = task.sources.iter().map(|source| (&source.name, &source.last_error));
        for (name, error) in sources.chain(task.destinations.iter().map(|to| (&to.name, &to.last_error))) {
            found.extend(error.as_ref().map(|error| format!("{}/{name}: {error}", task.name)));
        }
        for to in task.destinations.iter().filter(|to| to.dead_letters > 0) {
            found.push(format!(
                "{}/{}: {} dead letters; `qctl dlq list` says why",
                task.name,
                to.name,
                count(to.dead_letters)
            ));
        }
    }
    let shown = |name: &String| inspection.tasks.iter().any(|task| task.name == *name);
    found.extend(inspection.left_behind.iter().filter(|left| shown(&left.part.task)).map(ToString::to_string));
    found.iter().map(|problem| printable(problem)).collect()
}
