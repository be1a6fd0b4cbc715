//! Files that go with a task or a message.
//!
//! `collect` copies a caller's files into this machine's staging folder. For a link, `transfer` copies
//! them on into the staging folder over there. The engine then has them linked into their thread's folder.

pub(crate) mod collect;
pub(crate) mod transfer;
