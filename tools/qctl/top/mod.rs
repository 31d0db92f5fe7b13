//! `qctl top`.

mod history;
mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use history::History;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{cursor, execute};
use ratatui::widgets::Paragraph;
use shipq::config::Interval;
use shipq::stop::runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// The time between two readings
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    interval: Interval,
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Away from a terminal it prints one screen, with the rates over one interval.
pub fn run(session: &Session, args: &Args) -> Result<()> {
    let (mut history, interval) = (History::default(), args.interval.0.max(SHORTEST_INTERVAL));
    let first = session.inspect_selected()?;
    history.add(&first, Instant::now());
    if session.options.json {
        return crate::output::json(&first);
    }
    if !io::stdout().is_terminal() {
        std::thread::sleep(interval);
        let second = session.inspect_selected()?;
        history.add(&second, Instant::now());
        return screen::lines(&second, &history, 0).iter().try_for_each(|line| Ok(writeln!(io::stdout(), "{line}")?));
    }
    restore_on_sigterm()?;
    let outcome = ratatui::try_init()
        .map_err(Into::into)
        .and_then(|mut terminal| watch(session, &mut terminal, history, interval));
    ratatui::restore();
    outcome
}

/// `kill` and `timeout` would otherwise leave the terminal raw, with no cursor.
fn restore_on_sigterm() -> Result<()> {
    let mut term = runtime().block_on(async { signal(SignalKind::terminate()) })?;
    runtime().spawn(async move {
        term.recv().await;
        ratatui::restore();
        execute!(io::stdout(), cursor::Show).ok();
        shipq::daemon::exit_now(0)
    });
    Ok(())
}

fn watch(session: &Session, terminal: &mut DefaultTerminal, mut history: History, interval: Duration) -> Result<()> {
    let (mut latest, mut next_at, mut scroll) = (session.inspect_selected(), Instant::now() + interval, 0u16);
    loop {
        if Instant::now() >= next_at {
            latest = session.inspect_selected().inspect(|inspection| history.add(inspection, Instant::now()));
            next_at = Instant::now() + interval;
        }
        terminal.draw(|frame| {
            let area = frame.area();
            let lines = match &latest {
                Ok(inspection) => screen::lines(inspection, &history, area.width.into()),
                Err(error) => vec![shipq::cli::text::printable(&format!("{error:#}")).into()],
            };
            scroll = scroll.min(u16::try_from(lines.len()).unwrap_or(u16::MAX).saturating_sub(area.height));
            frame.render_widget(Paragraph::new(lines).scroll((scroll, 0)), area);
        })?;
        if event::poll(next_at.saturating_duration_since(Instant::now()))?
            && let Event::Key(key) = event::read()?
        {
            scroll = match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Down | KeyCode::Char('j') => scroll.saturating_add(1),
                KeyCode::Up | KeyCode::Char('k') => scroll.saturating_sub(1),
                KeyCode::PageDown => scroll.saturating_add(20),
                KeyCode::PageUp => scroll.saturating_sub(20),
                _ => scroll,
            };
        }
    }
}
