//! The policy as its callers see it.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails by panicking")]

mod fixtures;
mod modes;
mod permissions;
mod properties;
mod sandbox;
mod wording;
