//! Real sandboxes, with decoys. `tests/sandbox/run` makes their network, and runs this.
//!
//! A way out is tried twice: without a sandbox, where it has to work, and in one, where it must not.

#![cfg(test)]

#[allow(dead_code, unused_imports, unused_macros, reason = "the other suites use the rest")]
#[path = "."]
mod shared {
    #[path = "../agents/agent.rs"]
    pub(crate) mod agent;
    #[path = "../agents/fixture.rs"]
    pub(crate) mod fixture;
    #[path = "../harness/mod.rs"]
    pub(crate) mod harness;
    #[path = "../agents/model.rs"]
    pub(crate) mod model;
    #[path = "../pty.rs"]
    pub(crate) mod pty;
    #[path = "../repository.rs"]
    pub(crate) mod repository;
}
use shared::{agent, fixture, harness, model, pty, repository};

mod decoys;
mod internet;

mod agents;
mod git;
mod grants;
mod network;
mod tools;
mod work;
