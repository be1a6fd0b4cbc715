//! The five real agents, under real nodes, against a scripted model.
//!
//! `tests/agents/run` installs the agents and runs this. The model and the agents' reviewers are
//! scripted, so it shows what an agent is able to do in a mode, and nothing of a model's judgement.

#![cfg(test)]

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../harness/mod.rs"]
mod harness;

mod agent;
mod fixture;
mod model;

mod configuration;
mod console;
mod continuity;
mod conversation;
mod delegation;
mod doctor;
mod editor;
mod endings;
mod instructions;
mod literals;
mod modes;
mod secrets;
mod sent_files;
