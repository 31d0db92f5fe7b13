//! `shipq run`: its options, and the progress bar and summary of `--once`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::exit::OrUsage;
use super::logging::SCREEN;
use super::quick;
use super::text::{bytes, count, printable, table};
use crate::config::{Config, Interval};
use crate::daemon::once::{self, Delivered, Progress};
use crate::daemon::serve::{self, ConfigFile};
use crate::daemon::{AsOwner, validate};

#[derive(clap::Args)]
pub struct Args {
    /// The config file; SIGHUP or a change to it reloads
    #[arg(short, long, value_name = "FILE", required_unless_present = "from")]
    config: Option<PathBuf>,
    /// Read what the sources hold now, deliver it, and exit
    #[arg(long)]
    pub once: bool,
    /// With --once, fail when a destination makes no progress for this long
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    patience: Interval,
    #[command(flatten)]
    quick: quick::Args,
}

pub fn run(args: Args) -> Result<()> {
    let file =
        args.config.map(|path| Config::read(&path).map(|bytes| ConfigFile { path, bytes })).transpose().or_usage()?;
    let config = file
        .as_ref()
        .map_or_else(|| args.quick.config(), |file| Config::from_file_bytes(&file.path, &file.bytes))
        .or_usage()?;
    AsOwner::for_good(&config.data_dir());
    validate(&config).or_usage()?;
    crate::host::prepare_process();
    if args.once { run_once(config, args.patience.0) } else { serve::run(config, file) }
}

fn run_once(config: Config, patience: Duration) -> Result<()> {
    let started = Instant::now();
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {wide_msg}")?;
    let bar = SCREEN.add(ProgressBar::new(1000).with_style(style));
    let progress = once::run(config, patience, |progress| show(&bar, progress));
    bar.finish_and_clear();
    let progress = progress?;

    let records_on_stdout = progress.destinations.iter().any(|to| to.report.kind.as_deref() == Some("stdout"));
    let out: &mut dyn Write = if records_on_stdout { &mut io::stderr() } else { &mut io::stdout() };
    let written = summarise(out, &progress, started.elapsed());
    ensure!(progress.problems.is_empty(), anyhow!(progress.problems.join("\n")));
    Ok(written?)
}

/// Reading fills the first third of the bar and delivery the rest, which is about how the time divides.
fn show(bar: &ProgressBar, progress: &Progress) {
    let lag = |size: fn(&Delivered) -> u64| progress.destinations.iter().map(size).max().unwrap_or(0);
    let (queued, unread) = (lag(|to| to.report.lag_bytes), progress.unread_bytes);
    let total = progress.read_bytes.max(queued) + unread;
    bar.set_length((3 * total).max(1));
    bar.set_position((3 * (total - unread) - 2 * queued).max(bar.position()));
    let waiting = count(lag(|to| to.report.lag_records));
    bar.set_message(format!(
        "{} records read ({}), {waiting} queued",
        count(progress.read_records),
        bytes(progress.read_bytes)
    ));
}

fn summarise(out: &mut dyn Write, progress: &Progress, took: Duration) -> io::Result<()> {
    let Progress { read_records, read_bytes, destinations, .. } = progress;
    writeln!(out, "Read {read_records} records ({}) in {:.1} s.", bytes(*read_bytes), took.as_secs_f64())?;
    let rows = destinations.iter().map(|to| {
        let [records, filtered, letters, queued] =
            [to.records, to.filtered, to.dead_letters, to.report.lag_records].map(|n| n.to_string());
        [
            format!("{}/{}", to.task, to.report.name),
            records,
            filtered,
            letters,
            queued,
            to.report.target.clone().unwrap_or_default(),
        ]
    });
    table(out, "", ["DESTINATION", ">DELIVERED", ">FILTERED", ">DEAD LETTERS", ">QUEUED", "TARGET"], rows)?;
    for Delivered { report, records, dead_letters, lost, .. } in destinations {
        if *lost > 0 {
            writeln!(out, "{}: {lost} records were lost to damage or skipped.", report.name)?;
        }
        if *dead_letters > 0 {
            writeln!(out, "{}: {dead_letters} dead letters; `qctl dlq list` says why.", report.name)?;
        }
        match (report.kind.as_deref(), &report.target) {
            (Some("parquet"), Some(target)) if *records > 0 => {
                let files = format!("{}/**/*.parquet", target.trim_end_matches('/')).replace('\'', "''");
                let sql = format!("FROM read_parquet('{files}', union_by_name = true)");
                writeln!(out, "Query {} with DuckDB: {}", report.name, printable(&sql))?;
            }
            (Some("iceberg"), _) if *records > 0 => {
                writeln!(out, "Query {} with `qctl search`, or any Iceberg engine.", report.name)?
            }
            _ => {}
        }
    }
    Ok(())
}
