//! End to end: the real binary, real sockets, real TLS and real SQLite. One file for each promise.

#![cfg(unix)]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod fake_agent;
mod fake_host;
mod fault_proxy;
mod harness;
mod peer;
mod pty;
mod repository;

mod access;
mod addresses;
mod agent_startup;
mod agent_streams;
mod agent_turns;
mod allowed_commands;
mod applying;
mod approvals;
mod architecture;
mod attach;
mod attachments;
mod authentication;
mod bad_input;
mod branches;
mod ceilings;
mod chat;
mod clones;
mod console_guards;
mod console_views;
mod crashes;
mod delegating;
mod delivery;
mod devices;
mod doctor;
mod editor;
mod environment;
mod equivalence;
mod exec;
mod exec_input;
mod exec_results;
mod failed_writes;
mod fetching;
mod flooding;
mod forwarding;
mod git_context;
mod grant_changes;
mod guides;
mod hosting;
mod housekeeping;
mod id_prefixes;
mod identity;
mod launch;
mod leftovers;
mod limits;
mod long_output;
mod malicious_peer;
mod manual;
mod messaging;
mod models;
mod mutual;
mod notifications;
mod observability;
mod onward;
mod other_tools;
mod pairing;
mod parent_wakeup;
mod placement;
mod presence;
mod pruning;
mod questions;
mod races;
mod restarting;
mod restoring;
mod running;
mod service;
mod several;
mod sharing;
mod shortages;
mod snapshots;
mod steering;
mod stopping;
mod stored;
mod submodules;
mod syncing;
mod terminal;
mod time_limits;
mod tools;
mod transcripts;
mod transfers;
mod versions;
mod workers;
mod workspaces;
mod worktree_safety;
mod worktrees;
