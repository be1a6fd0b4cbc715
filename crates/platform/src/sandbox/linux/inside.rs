//! What envlink does as a sandbox's first process, before it starts anything.

use std::env;
use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags,
    SocketType,
};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};

use super::restrict::keep_pipes_out;
use super::seccomp;
use crate::sandbox::{NODE_HOME, PROXY_PORT, Sandbox};

/// The first argument that has envlink restrict itself, and become the program that follows.
pub(super) const ARGUMENT: &str = "--sandboxed";

/// What the node writes to ask for a socket of the sandbox's network.
pub(super) const IPV4: u8 = 4;
pub(super) const IPV6: u8 = 6;

const PORTS: &str = "ENVLINK_INIT_PORTS";
const FILE: &str = "ENVLINK_INIT_FILE";
const CONTENT: &str = "ENVLINK_INIT_CONTENT";

/// Threads count too. Each sandbox is counted apart, since it has a user namespace of its own.
const MAX_PROCESSES: u64 = 4_096;

pub(super) fn variables(sandbox: &Sandbox) -> Vec<(&'static str, OsString)> {
    let ports = Vec::from_iter([PROXY_PORT].iter().chain(&sandbox.ports).map(u16::to_string));
    let file = sandbox
        .file
        .iter()
        .flat_map(|(path, content)| [(FILE, path.into()), (CONTENT, content.into())]);
    file.chain([(PORTS, ports.join(" ").into())]).collect()
}

/// If this process was started by [`Sandbox::command`], it becomes that command.
pub fn run_if_asked() {
    let mut arguments = env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let mut command = Command::new(arguments.next().unwrap_or_default());
    let cause = restrict().err().unwrap_or_else(|| command.args(arguments).exec());
    eprintln!("cannot start {}: {cause}", command.get_program().display());
    std::process::exit(127);
}

/// For a supervisor, while it has one thread. It returns once the node serves the sandbox.
pub(crate) fn enter_if_first() -> io::Result<()> {
    let Some(ports) = env::var(PORTS).ok().filter(|_| process::getpid().is_init()) else {
        return Ok(());
    };
    // Nothing in the sandbox can then read its memory, or take its sockets.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    restrict()?;
    if let Some((path, content)) = env::var_os(FILE).zip(env::var_os(CONTENT)) {
        // If an earlier run has put something in the way, its agent does without.
        let _ = std::fs::create_dir_all(Path::new(&path).with_file_name(""))
            .and_then(|()| std::fs::write(path, content.as_encoded_bytes()));
    }

    let (mut node, nodes_end) = UnixStream::pair()?;
    send(io::stdin().as_fd(), nodes_end)?;
    let run = Path::new(NODE_HOME).join("run");
    std::fs::create_dir(&run)?;
    send(node.as_fd(), UnixListener::bind(run.join("control.sock"))?)?;
    for port in ports.split(' ').flat_map(str::parse::<u16>) {
        send(node.as_fd(), TcpListener::bind((Ipv4Addr::LOCALHOST, port))?)?;
    }
    node.read_exact(&mut [0])?;
    std::thread::Builder::new().spawn(move || make_sockets(node)).map(drop)
}

fn restrict() -> io::Result<()> {
    let most = process::getrlimit(Resource::Nproc)
        .maximum
        .map_or(MAX_PROCESSES, |own| own.min(MAX_PROCESSES));
    process::setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?;
    keep_pipes_out().map_err(io::Error::other)?;
    seccomp::apply().map_err(io::Error::other)
}

/// A socket stays in the network that it was made in, whoever connects it.
fn make_sockets(mut node: UnixStream) -> io::Result<()> {
    let mut version = [0];
    loop {
        node.read_exact(&mut version)?;
        let family = if version == [IPV6] { AddressFamily::INET6 } else { AddressFamily::INET };
        match net::socket_with(
            family,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        ) {
            Ok(socket) => send(node.as_fd(), socket)?,
            Err(_) => io::Write::write_all(&mut node, &[0])?,
        }
    }
}

fn send(to: BorrowedFd<'_>, socket: impl AsFd) -> io::Result<()> {
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let sockets = [socket.as_fd()];
    let mut message = SendAncillaryBuffer::new(&mut space);
    message.push(SendAncillaryMessage::ScmRights(&sockets));
    net::sendmsg(to, &[io::IoSlice::new(&[0])], &mut message, SendFlags::NOSIGNAL)?;
    Ok(())
}
