//! The calls that take more than one transaction, wait, or go over a link.

pub(crate) mod approvals;
pub(crate) mod each;
pub(crate) mod follow;
pub(crate) mod input;
pub(crate) mod machine;
pub(crate) mod pairing;
pub(crate) mod ping;
pub(crate) mod preview;
pub(crate) mod projects;
pub(crate) mod questions;
pub(crate) mod removal;
pub(crate) mod routing;
mod submit;
pub(crate) mod tasks;
pub(crate) mod threads;
pub(crate) mod upkeep;
mod waiting;
pub(crate) mod watch;
