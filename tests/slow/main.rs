//! The end-to-end tests that take long: every crash point, git at length, floods and long waits.
//! `cargo test --workspace --test slow` runs this.

#![cfg(test)]
#![cfg(unix)]

#[allow(dead_code, reason = "the quick tests use the rest")]
#[path = "../fake_agent/mod.rs"]
mod fake_agent;
#[allow(dead_code, reason = "the quick tests use the rest")]
#[path = "../fault_proxy.rs"]
mod fault_proxy;
#[allow(dead_code, unused_imports, reason = "the quick tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the quick tests use the rest")]
#[path = "../peer.rs"]
mod peer;
#[path = "../pty.rs"]
mod pty;
#[path = "../repository.rs"]
mod repository;

mod agent_startup;
mod agent_turns;
mod applying;
mod attachments;
mod branches;
mod clones;
mod console_views;
mod crashes;
mod editor;
mod equivalence;
mod exec_results;
mod failed_writes;
mod flooding;
mod git_context;
mod hosting;
mod housekeeping;
mod leftovers;
mod limits;
mod long_output;
mod messaging;
mod mutual;
mod observability;
mod onward;
mod parent_wakeup;
mod placement;
mod presence;
mod pruning;
mod races;
mod restoring;
mod several;
mod sharing;
mod shortages;
mod snapshots;
mod steering;
mod submodules;
mod syncing;
mod terminal;
mod transfers;
mod workers;
mod workspaces;
mod worktree_safety;
mod worktrees;
