//! A connection that the gate can meter and end.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::gate::{Gate, Visit};
use crate::line::Carrier;

pub struct Admitted {
    carrier: Carrier,
    gate: Gate,
    visit: Arc<Visit>,
    closing: Fuse<BoxFuture<'static, ()>>,
}

impl Admitted {
    pub(crate) fn new(carrier: Carrier, gate: Gate, visit: Arc<Visit>) -> Self {
        let closing = gate.clone().closing(visit.clone()).boxed().fuse();
        Self { carrier, gate, visit, closing }
    }

    /// Asked before every read and write, so that a caller who stalls either is ended all the same.
    fn carrier(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut Carrier>> {
        if self.closing.is_terminated() || self.closing.poll_unpin(cx).is_ready() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.carrier))
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.visit.over.cancel();
    }
}

impl AsyncRead for Admitted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.carrier(cx)?.poll_read(cx, buffer))?;
        self.gate.received(&self.visit, buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Admitted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.carrier(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.carrier(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.carrier(cx)?.poll_shutdown(cx)
    }
}
