//! What does the work: the built-in shell, and coding agents.
//!
//! A [`Session`] takes one `RunSpec` at a time, exchanges events and commands through a [`RunControl`],
//! and returns an `Outcome`. It knows nothing of links, tasks or the store.
//!
//! Agents speak the Agent Client Protocol (`acp`), which enforces nothing. So a `driver` sets each
//! one up to ask before it acts, and `permissions` answers by the thread's modes.
//!
//! This crate is internal to envlink and has no stable API.

mod acp;
mod action;
mod agent;
mod agent_turn;
mod background;
mod call_record;
mod catalog;
mod control;
mod discovery;
mod driver;
mod environment;
mod failure;
mod folder;
mod idle;
mod images;
mod input;
mod instructions;
mod log_tail;
mod logins;
#[cfg(feature = "nothing")]
mod nothing;
mod permissions;
mod probe;
mod process;
mod prompt_prefix;
mod prompt_state;
mod provider;
mod reply;
mod sandbox;
mod secrets;
mod session;
mod settings;
mod settings_check;
mod shell;
mod shortage;
mod trust;
mod variable_pattern;
mod vendor;

pub use acp::{AgentInfo, Choices, LoginState};
pub use catalog::Catalog;
pub use control::{RunControl, RunHandle};
pub use environment::{CREDENTIAL_VARIABLE, HOME_VARIABLE};
pub use input::{CommandInput, Inputs, Piece};
pub use process::{OpenSandbox, Processes};
pub use provider::Provider;
pub use sandbox::toolchain_paths;
pub use session::Session;
pub use settings::Settings;
pub use settings_check::InvalidSetting;
pub use variable_pattern::VariablePattern;
pub use vendor::ModelService;
