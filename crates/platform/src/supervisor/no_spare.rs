//! Elsewhere than on Linux, each command starts its own supervisor.

use std::process::Command;

use tokio::process::Child;

use super::ControlPipe;

#[derive(Debug, Default)]
pub struct Spare {}

impl Spare {
    pub fn run(&mut self, _command: &Command) -> Option<(Child, ControlPipe)> {
        None
    }
}
