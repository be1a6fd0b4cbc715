//! What does the work: the built-in shell, and coding agents.
//!
//! A provider is handed one [`Turn`] at a time and answers with [`Event`]s and an [`Ending`]. It
//! knows nothing of links, tasks or the store.
//!
//! This crate is internal to envlink and has no stable API.

mod catalog;
mod process;
mod session;
mod settings;
mod shell;
mod turn;

pub use catalog::{Catalog, Provider};
pub use process::Processes;
pub use session::Session;
pub use settings::Settings;
pub use turn::{Answer, Ending, Event, Question, QuestionKind, Reins, Stream, ToolServer, Turn};
