//! The lines of the screen.

use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use shipq::admin::report::{Inspection, SourceState, TaskReport};
use shipq::cli::text::{age, count, printable};
use shipq::deliver::State;

use super::history::{History, Measure, sparkline};
use crate::inspect::{headline, problems, queue_summary, word};

/// What the columns of text take, the names aside. The two sparklines share the rest.
const TEXT_WIDTH: usize = 49;
const MIN_NAME_WIDTH: usize = 15;

pub fn lines(inspection: &Inspection, history: &History, width: usize) -> Vec<Line<'static>> {
    let hint = if width > 0 { "  q quits, arrows scroll" } else { "" };
    let mut lines = vec![Line::from(vec![headline(inspection).bold(), hint.dim()])];
    lines.extend(inspection.tasks.iter().flat_map(|task| task_lines(task, history, width)));
    lines.push(Line::default());
    lines.extend(problems(inspection).into_iter().map(|problem| Line::from(problem.red())));
    lines
}

fn task_lines(task: &TaskReport, history: &History, width: usize) -> Vec<Line<'static>> {
    let names = task.sources.iter().map(|source| &source.name).chain(task.destinations.iter().map(|to| &to.name));
    let name_width = names.map(|name| name.chars().count()).fold(MIN_NAME_WIDTH, usize::max);
    let spark = width.saturating_sub(TEXT_WIDTH + name_width) / 2;
    let queue = format!(": {}", queue_summary(&task.queue));
    let titles = format!(
        "    {:name_width$} {:<10} {:>10} {:spark$} {:>11} {:>7}",
        "", "STATE", "RECORDS/S", "", "LAG", "BEHIND"
    );
    let mut lines = vec![Line::default(), vec![printable(&task.name).bold(), queue.into()].into(), titles.dim().into()];
    let row = |arrow: &str, name: &str, state: String, colour: Color, measure: Measure| {
        let rates = history.series(&task.name, name, measure);
        vec![
            format!("  {arrow} {:<name_width$} ", printable(name)).into(),
            format!("{state:<10} ").fg(colour),
            format!("{:>10} ", rates.last().map_or("-".to_owned(), |&rate| count(rate))).into(),
            sparkline(&rates, spark).cyan(),
        ]
    };
    for source in &task.sources {
        let colour = match source.state {
            SourceState::Failing => Color::Red,
            SourceState::Reading => Color::Green,
            _ => Color::Yellow,
        };
        lines.push(row("←", &source.name, word(source.state), colour, Measure::Read).into());
    }
    for to in &task.destinations {
        let colour = match to.state {
            State::Retrying => Color::Red,
            State::Paused | State::Stopped | State::Throttled => Color::Yellow,
            _ => Color::Green,
        };
        let mut spans = row("→", &to.name, word(to.state), colour, Measure::Delivered);
        spans.push(format!(" {:>11} {:>7} ", count(to.lag_records), age(to.lag_seconds)).into());
        spans.push(sparkline(&history.series(&task.name, &to.name, Measure::Lag), spark).magenta());
        lines.push(spans.into());
    }
    lines
}
