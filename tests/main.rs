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
mod agent_startup;
mod agent_streams;
mod agent_turns;
mod applying;
mod approvals;
mod architecture;
mod attachments;
mod bad_input;
mod ceilings;
mod console_guards;
mod console_views;
mod crashes;
mod crowds;
mod delegating;
mod delivery;
mod doctor;
mod environment;
mod equivalence;
mod failed_writes;
mod grant_changes;
mod hosting;
mod identity;
mod launch;
mod leftovers;
mod liars;
mod limits;
mod long_output;
mod manual;
mod mutual;
mod observing;
mod onward;
mod other_tools;
mod pairing;
mod prefixes;
mod pruning;
mod races;
mod reaching;
mod restoring;
mod running;
mod service;
mod sharing;
mod shortages;
mod snapshots;
mod stopping;
mod stored;
mod strangers;
mod terminal;
mod tools;
mod versions;
mod waking;
mod worktree_safety;
mod worktrees;
