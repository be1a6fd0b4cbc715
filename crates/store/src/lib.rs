//! The node's SQLite store: its schema, its migrations, all of its SQL, and the files of runs' output.
//!
//! [`Store::tx`] gives a [`Tx`], whose fields lead to the tables. The store decides nothing, and starts
//! no thread.
//!
//! This crate is internal to envlink and has no stable API.

mod assignments;
mod audit;
mod check;
#[cfg(feature = "crash-on-cue")]
mod crash;
mod devices;
mod error;
mod events;
mod history;
mod inbox;
mod invites;
mod items;
mod notifications;
mod open;
mod outbox;
mod output_files;
mod output_folder;
mod peers;
mod placements;
mod projects;
mod record;
mod record_types;
mod requests;
mod revocations;
mod settings;
mod shutdown;
mod sql;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod tx;
mod upgrade;

pub use audit::{Action, AuditEntry};
pub use check::check;
pub use devices::DeviceRecord;
pub use error::StoreError;
pub use events::Event;
pub use invites::{InviteRecord, Redemption, WorkerInvite};
pub use items::{NewItem, Window};
pub use open::Store;
pub use outbox::Backlog;
pub use output_files::{OutputFile, RunOutput};
pub use output_folder::{Extent, OUTPUT_FILE_BYTES, OutputFolder, OutputWriter};
pub use peers::{Contact, GrantRecord, LinkRecord, OfferedLink, Restore, Worker};
pub use placements::{Placement, Refusal};
pub use projects::Project;
pub use requests::Request;
pub use settings::{ClockGap, ClockRecord};
pub use shutdown::mark_clean_shutdown;
pub use sql::cache::Shared;
pub use threads::QueueHead;
pub use tx::Tx;

/// A place in a list, newest first. The page after it holds older rows.
pub type Cursor = i64;

type Result<T> = std::result::Result<T, StoreError>;
