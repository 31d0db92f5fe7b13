//! The verbs that steer a destination, and those for state left behind.

use anyhow::{Result, ensure};
use serde_json::json;
use shipq::admin::report::{DestinationReport, TaskReport};
use shipq::admin::{Point, Request};
use shipq::cli::exit::usage;
use shipq::cli::moment::parse_point;
use shipq::cli::text::count;
use shipq::daemon::{Part, PartKind};
use shipq::deliver::State;

use crate::output;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Rewind {
    /// A position, a receive time, an age such as 15m, or `start`
    #[arg(long, value_name = "POINT", value_parser = parse_point)]
    to: Point,
}

pub fn set_paused(session: &Session, paused: bool) -> Result<()> {
    let (task, to) = session.one_destination()?;
    session.client.ask::<()>(&Request::SetPaused { task: task.name, destination: to.name.clone(), paused })?;
    let sentence = match paused {
        true => format!("Paused {}. Its records stay queued, across restarts too, until `qctl resume`.", to.name),
        false => format!("Resumed {}, with {} records to deliver.", to.name, count(to.lag_records)),
    };
    output::done(session, &sentence, &json!({"destination": to.name, "paused": paused}))
}

/// With no `--destination` it flushes every one that is running, since that can do no harm.
pub fn flush(session: &Session) -> Result<()> {
    let tasks = session.tasks()?;
    let is_meant = |task: &TaskReport, to: &DestinationReport| match &session.options.destination {
        Some(name) => *name == to.name,
        None => (to.kind.is_some() && to.state != State::Paused) || task.destinations.len() == 1,
    };
    let all = tasks.iter().flat_map(|task| task.destinations.iter().map(move |to| (task, to)));
    let meant: Vec<_> = all.filter(|(task, to)| is_meant(task, to)).map(|(task, to)| (&task.name, &to.name)).collect();
    ensure!(!meant.is_empty(), "no destination is running, so nothing was flushed; see `qctl inspect`");
    let flush_one = |(task, destination): (&String, &String)| {
        let records = session.client.ask(&Request::Flush { task: task.clone(), destination: destination.clone() })?;
        let sentence = format!("Flushed {} records to {task}/{destination}.", count(records));
        output::done(session, &sentence, &json!({"task": task, "destination": destination, "flushed": records}))
    };
    // One that fails must not keep the others waiting.
    meant.into_iter().map(flush_one).collect::<Vec<_>>().into_iter().collect()
}

pub fn rewind(session: &Session, args: &Rewind) -> Result<()> {
    let (task, to) = session.one_destination()?;
    let position: u64 = session.client.ask(&Request::Locate { task: task.name.clone(), point: args.to })?;
    let records = to.position.saturating_sub(position);
    ensure!(
        records > 0,
        "{} has delivered nothing from there on that the queue still holds (`queue.retain` keeps delivered records)",
        to.name
    );
    let partial = match task.queue.start {
        start if start == position && start > 0 => {
            format!(" The {} records before them are no longer stored.", count(start))
        }
        _ => String::new(),
    };
    session.confirm(&format!("{} will get {} records a second time.{partial}", to.name, count(records)))?;
    session.client.ask::<()>(&Request::Rewind { task: task.name, destination: to.name.clone(), to: position })?;
    let sentence = format!("Rewound {} by {} records, to position {position}.{partial}", to.name, count(records));
    output::done(session, &sentence, &json!({"destination": to.name, "position": position, "records": records}))
}

pub fn restage(session: &Session) -> Result<()> {
    let (task, to) = session.one_destination()?;
    session
        .confirm(&format!("Whatever has arrived of the pending batch of {} will be sent a second time.", to.name))?;
    let records: u64 = session.client.ask(&Request::Restage { task: task.name, destination: to.name.clone() })?;
    let sentence = format!("{} will get the batch's {} records under today's config.", to.name, count(records));
    output::done(session, &sentence, &json!({"destination": to.name, "records": records}))
}

pub fn adopt(session: &Session, new: String) -> Result<()> {
    let (old, task) = named_part(session)?;
    let position = |name: &str| task.destinations.iter().find(|to| to.name == name).map(|to| to.delivered);
    let doubled = match old.kind {
        PartKind::Destination => position(&new).map_or(String::new(), |delivered| {
            format!(" The {} records that {new} has delivered so far may be sent again.", count(delivered))
        }),
        _ => format!(" What {new} has read so far may be read again."),
    };
    session.confirm(&format!("{new} will go on from where {old} stopped.{doubled}"))?;
    session.client.ask::<()>(&Request::Adopt { old: old.clone(), new: new.clone() })?;
    output::done(session, &format!("{new} has taken over from {old}."), &json!({"adopted": old, "by": new}))
}

pub fn drop_state(session: &Session) -> Result<()> {
    let (part, task) = named_part(session)?;
    let lag = task.destinations.iter().find(|to| to.name == part.name).map_or(0, |to| to.lag_records);
    session.confirm(&match part.kind {
        PartKind::Task => {
            format!("This deletes {part}: its dead letters and {} undelivered records.", count(task.queue.records))
        }
        PartKind::Source => format!("This forgets how far {part} has read."),
        PartKind::Destination => {
            format!("This forgets {part}, which will never get its {} undelivered records.", count(lag))
        }
    })?;
    session.client.ask::<()>(&Request::Drop(part.clone()))?;
    output::done(session, &format!("Dropped {part}."), &json!({"dropped": part}))
}

fn named_part(session: &Session) -> Result<(Part, TaskReport)> {
    let (kind, name) = match (&session.options.source, &session.options.destination, &session.options.task) {
        (Some(name), None, _) => (PartKind::Source, name),
        (None, Some(name), _) => (PartKind::Destination, name),
        (None, None, Some(name)) => (PartKind::Task, name),
        _ => {
            return Err(usage(
                "name the old state with --source, --destination or --task alone; `qctl inspect` lists it",
            ));
        }
    };
    let task = session.one_task()?;
    Ok((Part::new(kind, &task.name, name), task))
}
