//! A program on a pseudo-terminal.

use std::io::{Read, Write};
use std::process::Command;

use pty_process::Size;
use pty_process::blocking::{Pty, open};

use crate::Result;
use crate::process::Server;

pub(crate) struct Terminal {
    _program: Server,
    pty: Pty,
}

impl Terminal {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let (pty, other_end) = open()?;
        pty.resize(Size::new(24, 80))?;
        let mut program = pty_process::blocking::Command::new(command.get_program());
        program = program.args(command.get_args()).env_clear().env("TERM", "xterm");
        program = program.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        program = program.current_dir(command.get_current_dir().unwrap_or("/".as_ref()));
        Ok(Self { _program: Server::of(program.spawn(other_end)?), pty })
    }

    /// Types `keys`, and waits until they are on the screen.
    pub(crate) fn echo(&mut self, keys: &[u8]) -> Result {
        self.pty.write_all(keys)?;
        self.read_through(keys)
    }

    pub(crate) fn read_through(&mut self, text: &[u8]) -> Result {
        let (mut shown, mut byte) = (Vec::new(), [0]);
        while !shown.ends_with(text) {
            self.pty.read_exact(&mut byte)?;
            shown.extend(byte);
        }
        Ok(())
    }
}
