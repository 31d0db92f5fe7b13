//! shipq: sources append to a crash-safe queue, and one consumer for each destination delivers from it.
//!
//! `ARCHITECTURE.md` has the map.

pub mod admin;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod deliver;
pub mod destination;
pub mod expr;
pub mod host;
pub mod live_queue;
mod lockstep;
pub mod metrics;
pub mod net;
pub mod pace;
pub mod pattern;
pub mod process;
pub mod record;
pub mod search;
pub mod source;
pub mod stop;
pub mod store;
mod string_type;
pub mod table;
pub mod template;
pub mod time;
pub mod tls;
