//! What does the work: the built-in shell, and coding agents.
//!
//! A provider is handed one [`Turn`] at a time and answers with [`Event`]s and an [`Ending`]. It
//! knows nothing of links, tasks or the store.
//!
//! Agents speak the Agent Client Protocol (`acp`), which enforces nothing. So a `driver` sets each
//! one up to ask before it acts, and the `judge` answers by the thread's modes.
//!
//! This crate is internal to envlink and has no stable API.

mod acp;
mod action;
mod agent;
mod catalog;
mod discovery;
mod driver;
mod environment;
mod exchange;
mod failure;
mod folder;
mod idle;
mod instructions;
mod judge;
mod leftovers;
mod log_tail;
mod logins;
#[cfg(feature = "nothing")]
mod nothing;
mod process;
mod prompt;
mod protected;
mod provider;
mod reply;
mod round;
mod secrets;
mod session;
mod settings;
mod shell;
mod shortage;
mod trial;
mod trust;
mod turn;

pub use catalog::Catalog;
pub use environment::VariablePattern;
pub use process::Processes;
pub use provider::Provider;
pub use session::Session;
pub use settings::{Misfit, Settings};
pub use turn::{Answer, Ending, Event, Question, QuestionKind, Reins, Stream, ToolServer, Turn};
