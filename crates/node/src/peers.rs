//! The traffic of a connected link.
//!
//! On the caller's side, each link has a `session`, which stores the peer's events while its `sender`
//! and `uploader` empty the outbox. On the host's side, `stream` gives out the events.

mod description;
pub(crate) mod revoker;
mod sender;
pub(crate) mod session;
pub(crate) mod stream;
mod uploader;
mod workers;
