//! End to end: the real binary, real sockets, real TLS and real SQLite. One file for each promise.

#![cfg(unix)]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod cable;
mod harness;
mod impostor;
mod peer;
mod puppet;
mod repository;

mod access;
mod addresses;
mod approvals;
mod architecture;
mod attachments;
mod bad_input;
mod ceilings;
mod crashes;
mod crowds;
mod delegating;
mod delivery;
mod hosting;
mod identity;
mod liars;
mod limits;
mod mutual;
mod onward;
mod pairing;
mod pruning;
mod races;
mod reaching;
mod restoring;
mod running;
mod stopping;
mod strangers;
mod tools;
mod versions;
mod waking;
mod worktree_safety;
mod worktrees;
