//! Real nodes, NATs and a relay, in network namespaces. `tests/network/run` runs this.

#![cfg(test)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;

mod internet;
mod relay;

mod behind_nat;
mod moving;
