//! A stream whose bytes the limiter counts, and which it can close.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::limiter::{ConnectionLimiter, InboundConnection};
use crate::transport::Transport;

pub struct LimitedStream {
    transport: Transport,
    limiter: ConnectionLimiter,
    connection: Arc<InboundConnection>,
    closing: Fuse<BoxFuture<'static, ()>>,
}

impl LimitedStream {
    pub(crate) fn new(
        transport: Transport,
        limiter: ConnectionLimiter,
        connection: Arc<InboundConnection>,
    ) -> Self {
        let closing = limiter.clone().closing(connection.clone()).boxed().fuse();
        Self { transport, limiter, connection, closing }
    }

    /// Checked before every read and write, so that a peer cannot stay connected by stalling either.
    fn transport(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut Transport>> {
        if self.closing.is_terminated() || self.closing.poll_unpin(cx).is_ready() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.transport))
    }
}

impl Drop for LimitedStream {
    fn drop(&mut self) {
        self.connection.closed.cancel();
    }
}

impl AsyncRead for LimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.transport(cx)?.poll_read(cx, buffer))?;
        self.limiter.received(&self.connection, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.transport(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport(cx)?.poll_shutdown(cx)
    }
}
