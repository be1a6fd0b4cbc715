//! End to end: the real binary, real sockets, real TLS and real SQLite. One file for each promise.
//! Files that take more than a few seconds go in `slow/`.

#![cfg(unix)]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[allow(dead_code, reason = "the slow tests use the rest")]
mod fake_agent;
mod fake_host;
mod fault_proxy;
#[allow(dead_code, reason = "the slow tests use the rest")]
mod harness;
mod peer;
#[allow(dead_code, reason = "the slow tests use the rest")]
mod pty;
#[allow(dead_code, reason = "the slow tests use the rest")]
mod repository;

mod access;
mod addresses;
mod agent_streams;
mod allowed_commands;
mod approvals;
mod architecture;
mod attach;
mod authentication;
mod bad_input;
mod ceilings;
mod chat;
mod console_guards;
mod delegating;
mod delivery;
mod devices;
mod doctor;
mod environment;
mod exec;
mod exec_input;
mod fetching;
mod forwarding;
mod grant_changes;
mod guides;
mod id_prefixes;
mod identity;
mod launch;
mod malicious_peer;
mod manual;
mod models;
mod notifications;
mod other_tools;
mod pairing;
mod questions;
mod restarting;
mod running;
mod service;
#[cfg(target_os = "linux")]
mod spare_supervisor;
mod stopping;
mod stored;
mod time_limits;
mod tools;
mod transcripts;
mod versions;
