//! A named pipe that only its owner may open.

use std::io;
use std::os::windows::io::AsHandle;

pub use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericNamespaced, ListenerOptions, Name};
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;

use crate::{Home, windows_acl};

pub struct Listener(interprocess::local_socket::tokio::Listener);

impl Listener {
    pub fn bind(home: &Home) -> io::Result<Self> {
        // By name, since what an elevated process makes is owned by the administrators instead.
        let user = windows_acl::own_user()?;
        let access =
            widestring::U16CString::from_str_truncate(format!("O:{user}D:P(A;;GA;;;{user})"));
        let owner_only = SecurityDescriptor::deserialize(&access)?;
        let options = ListenerOptions::new().name(name(home)?).security_descriptor(owner_only);
        options.create_tokio().map(Self)
    }

    /// The next connection, and the process that made it.
    pub async fn accept(&mut self) -> io::Result<(Stream, Option<u32>)> {
        let stream = self.0.accept().await?;
        let pid = stream.peer_creds()?.pid();
        Ok((stream, pid))
    }
}

/// All users share the pipes' names, so another could have taken this one while the node was down.
pub async fn connect(home: &Home) -> io::Result<Stream> {
    let stream = Stream::connect(name(home)?).await?;
    let Stream::NamedPipe(pipe) = &stream;
    match windows_acl::is_owner(pipe.inner().as_handle())? {
        true => Ok(stream),
        false => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "the pipe belongs to another user"))
        }
    }
}

fn name(home: &Home) -> io::Result<Name<'static>> {
    format!("envlink-{}", super::fingerprint(home.path())).to_ns_name::<GenericNamespaced>()
}
