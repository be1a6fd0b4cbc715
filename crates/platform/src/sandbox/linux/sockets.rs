//! The node's ends of a sandbox's sockets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::inside::{IPV4, IPV6};
use super::memory;
use crate::sandbox::Sandbox;

pub struct Sockets {
    pub control: ControlListener,
    pub proxy: TcpListener,
    /// One for each of [`Sandbox::ports`].
    pub ports: Vec<TcpListener>,
    pub loopback: Loopback,
    pub first_process: u32,
}

pub struct ControlListener(UnixListener);

/// The way to the servers in a sandbox.
pub struct Loopback(Arc<Mutex<UnixStream>>);

impl Sandbox {
    /// Takes the sockets from its supervisor, which then starts the program. An error means that nothing ran.
    pub(crate) async fn open(
        &self,
        control_pipe: &std::os::unix::net::UnixStream,
    ) -> io::Result<Sockets> {
        let control_pipe = UnixStream::from_std(control_pipe.try_clone()?)?;
        let mut supervisor = UnixStream::from_std(receive(&control_pipe).await?.into())?;
        let control = ControlListener(UnixListener::from_std(receive(&supervisor).await?.into())?);
        let proxy = TcpListener::from_std(receive(&supervisor).await?.into())?;
        let mut ports = Vec::new();
        for _ in &self.ports {
            ports.push(TcpListener::from_std(receive(&supervisor).await?.into())?);
        }
        let first_process =
            supervisor.peer_cred()?.pid().ok_or(io::ErrorKind::NotFound)?.cast_unsigned();
        if let Some(mib) = self.memory_mib {
            memory::limit(first_process, u64::from(mib.get()) << 20).await?;
        }
        supervisor.write_u8(0).await?;
        let loopback = Loopback(Arc::new(Mutex::new(supervisor)));
        Ok(Sockets { control, proxy, ports, loopback, first_process })
    }
}

impl ControlListener {
    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.0.accept().await?.0)
    }
}

impl Loopback {
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        match self.connect_to(Ipv4Addr::LOCALHOST.into(), port).await {
            Err(_) => self.connect_to(Ipv6Addr::LOCALHOST.into(), port).await,
            connected => connected,
        }
    }

    async fn connect_to(&self, address: IpAddr, port: u16) -> io::Result<TcpStream> {
        let mut supervisor = Arc::clone(&self.0).lock_owned().await;
        // A task of its own, so that a caller who leaves does not leave its answer for the next.
        let socket = tokio::spawn(async move {
            supervisor.write_u8(if address.is_ipv6() { IPV6 } else { IPV4 }).await?;
            receive(&supervisor).await
        });
        TcpSocket::from_std_stream(socket.await??.into()).connect((address, port).into()).await
    }
}

async fn receive(from: &UnixStream) -> io::Result<OwnedFd> {
    let attempt = || {
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            from,
            &mut [io::IoSliceMut::new(&mut [0])],
            &mut message,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        Ok(message.drain().find_map(|part| match part {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        }))
    };
    let socket =
        from.async_io(Interest::READABLE, attempt).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(socket)
}
