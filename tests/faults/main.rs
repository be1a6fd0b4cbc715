//! Real nodes on a failing network and on failing disks. `tests/faults/run` runs this.

#![cfg(test)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the network tests use the rest")]
#[path = "../network/internet.rs"]
mod internet;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../repository.rs"]
mod repository;

mod code;
mod disks;
mod mixed_soak;
mod mounts;
mod sites;
mod soak;
