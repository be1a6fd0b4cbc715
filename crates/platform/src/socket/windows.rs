//! A named pipe that only its owner may open.

use std::io;

pub use interprocess::local_socket::tokio::Stream;
use interprocess::local_socket::tokio::prelude::*;
use interprocess::local_socket::{GenericNamespaced, ListenerOptions, Name};
use interprocess::os::windows::local_socket::ListenerOptionsExt;
use interprocess::os::windows::security_descriptor::SecurityDescriptor;

use crate::Home;

pub struct Listener(interprocess::local_socket::tokio::Listener);

impl Listener {
    pub fn bind(home: &Home) -> io::Result<Self> {
        // By name, since what an elevated process makes is owned by the administrators instead.
        let user = crate::process::own_user()
            .ok_or_else(|| io::Error::other("this process's user cannot be found"))?;
        let access = widestring::U16CString::from_str_truncate(format!("D:P(A;;GA;;;{user})"));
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

pub async fn connect(home: &Home) -> io::Result<Stream> {
    Stream::connect(name(home)?).await
}

fn name(home: &Home) -> io::Result<Name<'static>> {
    format!("envlink-{}", super::fingerprint(home.path())).to_ns_name::<GenericNamespaced>()
}
