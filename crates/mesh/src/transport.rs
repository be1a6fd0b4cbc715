//! What TLS runs over: a TCP connection, or a stream set up through a relay.

use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) type Transport = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
