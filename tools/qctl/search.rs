//! `qctl search`.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use anyhow::Result;
use shipq::admin::Replies;
use shipq::cli::exit::{OrUsage, choose, usage};
use shipq::cli::moment::parse_time;
use shipq::cli::text::{count, printable};
use shipq::daemon::work_dir;
use shipq::destination::parquet::Address;
use shipq::destination::{Kind, iceberg};
use shipq::record::{Key, Record, Value};
use shipq::search::{NO_TIME, Query, Search, Totals};
use shipq::store::{Location, S3Options};
use shipq::time::Rfc3339;

use crate::Options;
use crate::output::Ndjson;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Text to find in any value of a row
    text: Option<String>,
    /// From this event time on: a time, a date, or an age such as 15m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Before this event time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
    /// Only rows for which this expression is true
    #[arg(long = "where", value_name = "EXPR")]
    filter: Option<String>,
    /// Find the text in any letter case
    #[arg(short, long)]
    ignore_case: bool,
    /// Stop after this many rows
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// A Parquet folder or s3:// URL to search, in place of a destination
    #[arg(long, value_name = "DIR_OR_URL")]
    path: Option<String>,
}

enum Table {
    Parquet(Address),
    Iceberg(Box<iceberg::Config>),
}

pub fn run(options: &Options, args: Args) -> Result<()> {
    let Args { text, since: since_us, until: until_us, filter, ignore_case, limit, path } = args;
    if since_us.zip(until_us).is_some_and(|(since, until)| since >= until) {
        return Err(usage("--since must be earlier than --until"));
    }
    let filter = filter.map(|text| text.parse()).transpose().or_usage()?;
    let table = match path {
        Some(path) => at_path(&path)?,
        None => chosen(&Session::open(options.clone())?)?,
    };

    let (out, json) = (Rc::new(RefCell::new(Ndjson::new())), options.json);
    let rows = out.clone();
    let print = move |record: &Record<'_>, row: &[u8]| match json {
        true => rows.borrow_mut().send(row),
        false => rows.borrow_mut().send(line(record).as_bytes()),
    };
    let mut search = Search::new(Query { since_us, until_us, filter, text, ignore_case, limit }, Box::new(print))?;
    let searched = match &table {
        Table::Parquet(address) => address.search(&mut search),
        Table::Iceberg(config) => iceberg::search(config, &mut search),
    };
    out.borrow_mut().flush()?;
    searched?;
    let Totals { rows, files_read, files_skipped } = search.totals();
    let [rows, read, skipped] = [rows, files_read, files_skipped].map(count);
    Ok(writeln!(io::stderr(), "rows found: {rows}; files read: {read}, skipped: {skipped}")?)
}

fn at_path(path: &str) -> Result<Table> {
    let location = Location::parse(path, &std::env::current_dir()?).or_usage()?;
    if matches!(&location, Location::Local(folder) if !folder.is_dir()) {
        return Err(usage(format!("{location} is not a folder")));
    }
    Ok(Table::Parquet(Address { location, s3: S3Options::default(), time_column: None }))
}

/// The one table that the options don't rule out.
fn chosen(session: &Session) -> Result<Table> {
    let mut tables = tables(session)?;
    if tables.is_empty() {
        let hint = if session.client.config.is_none() { "; give a valid config with -c FILE" } else { "" };
        return Err(usage(format!("there is no parquet or iceberg destination to search{hint}")));
    }
    if let Some(name) = &session.options.task {
        choose("task", Some(name), tables.iter().map(|(task, ..)| task))?;
        tables.retain(|(task, ..)| task == name);
    }
    let at = choose("destination", session.options.destination.as_ref(), tables.iter().map(|(_, name, _)| name))?;
    let namesakes = tables.iter().filter(|(_, name, _)| *name == tables[at].1);
    choose("task", None, namesakes.map(|(task, ..)| task))?;
    Ok(tables.swap_remove(at).2)
}

/// Each table with its task and name: those of the config, or without a valid one those that the data folder knows of.
fn tables(session: &Session) -> Result<Vec<(String, String, Table)>> {
    let mut tables = Vec::new();
    let Some(config) = &session.client.config else {
        for task in session.inspect()?.tasks {
            for destination in task.destinations {
                let folder = work_dir(&session.client.data_dir, &task.name, &destination.name);
                let iceberg = || iceberg::Config::noted_in(&folder).map(|config| Table::Iceberg(Box::new(config)));
                let table = Address::noted_in(&folder).map(Table::Parquet).or_else(iceberg);
                tables.extend(table.map(|table| (task.name.clone(), destination.name, table)));
            }
        }
        return Ok(tables);
    };
    for (task_name, task) in config.tasks.iter() {
        for (name, destination) in task.destinations.iter() {
            let table = match &destination.1 {
                Kind::Parquet(config) => Table::Parquet(config.address.clone()),
                Kind::Iceberg(config) => Table::Iceberg(config.clone()),
                _ => continue,
            };
            tables.push((task_name.to_string(), name.to_string(), table));
        }
    }
    Ok(tables)
}

/// The time, then the fields as `name=value`, less those that say where and when the record was collected.
fn line(record: &Record<'_>) -> String {
    let time = (record.time_us() != NO_TIME).then(|| Rfc3339::new(record.time_us()).to_string());
    let is_shown = |key: Key| ![Key::TIME, Key::RECEIVED, Key::HOST, Key::PATH].contains(&key);
    let fields = record.fields().filter(|(key, _)| is_shown(*key)).map(|(key, value)| match value {
        Value::Text(text) if key == Key::RAW => text.to_owned(),
        Value::Text(text) if text.is_empty() || text.contains([' ', '"']) => format!("{}={text:?}", record.name(key)),
        _ => format!("{}={value}", record.name(key)),
    });
    printable(&time.into_iter().chain(fields).collect::<Vec<_>>().join(" "))
}
