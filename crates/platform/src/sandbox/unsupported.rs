//! A system without sandboxes. Whatever asks for one is refused.

use std::io;
use std::process::Command;

use tokio::net::{TcpListener, TcpStream};

use super::{Mounts, Sandbox, Unavailable};
use crate::socket::Stream;

pub struct Sockets {
    pub control: ControlListener,
    pub proxy: TcpListener,
    pub ports: Vec<TcpListener>,
    pub loopback: Loopback,
    pub first_process: u32,
}

pub enum ControlListener {}

pub enum Loopback {}

impl ControlListener {
    pub async fn accept(&self) -> io::Result<Stream> {
        match *self {}
    }
}

impl Loopback {
    pub async fn connect(&self, _port: u16) -> io::Result<TcpStream> {
        match *self {}
    }
}

impl Sandbox {
    pub fn command(&self, _program: &str) -> io::Result<Command> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn for_supervisor(&self) -> io::Result<Command> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) async fn open<T>(&self, _control_pipe: &T) -> io::Result<Sockets> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub fn check(_sandbox: &Sandbox) -> Result<(), Unavailable> {
    Err(diagnose(""))
}

pub fn diagnose(_said: &str) -> Unavailable {
    Unavailable::new("this machine does not run Linux", "run the node in WSL2 or a virtual machine")
}

pub fn restricted<T: Send>(
    _mounts: &Mounts,
    _work: impl FnOnce() -> T + Send,
    _meanwhile: impl FnOnce(),
) -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn run_if_asked() {}

#[cfg(unix)]
pub(crate) fn enter_if_first() -> io::Result<()> {
    Ok(())
}
