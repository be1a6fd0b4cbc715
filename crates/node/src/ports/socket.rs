//! A TCP connection as two streams of pieces.

use std::io;

use async_stream::try_stream;
use envlink_api::PortBytes;
use envlink_policy::{Code, Error, Result};
use futures::{Stream, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const PIECE: usize = 128 << 10;

pub(super) fn split(socket: TcpStream) -> (impl Stream<Item = Result<PortBytes>>, OwnedWriteHalf) {
    // It only costs speed if this fails.
    let _ = socket.set_nodelay(true);
    let (from, to) = socket.into_split();
    (read(from), to)
}

/// The last piece is empty.
fn read(mut from: OwnedReadHalf) -> impl Stream<Item = Result<PortBytes>> {
    try_stream! {
        loop {
            let mut bytes = Vec::with_capacity(PIECE);
            let is_last = from.read_buf(&mut bytes).await.map_err(broken)? == 0;
            yield PortBytes { bytes };
            if is_last {
                break;
            }
        }
    }
}

/// Writes until an empty piece closes this half.
pub(super) async fn write(
    pieces: &mut (impl Stream<Item = Result<PortBytes>> + Unpin),
    to: OwnedWriteHalf,
) -> Result<()> {
    let mut writer = Writer(Some(to));
    while let Some((to, piece)) = writer.0.as_mut().zip(pieces.next().await.transpose()?) {
        if piece.bytes.is_empty() {
            // Dropping it tells the other end.
            writer.0 = None;
            return Ok(());
        }
        to.write_all(&piece.bytes).await.map_err(broken)?;
    }
    Err(broken(io::ErrorKind::ConnectionAborted.into()))
}

/// If it is dropped unclosed, the connection is reset, so that a part is never taken for the whole.
struct Writer(Option<OwnedWriteHalf>);

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(half) = self.0.take() {
            let _ = half.as_ref().set_zero_linger();
            half.forget();
        }
    }
}

fn broken(cause: io::Error) -> Error {
    Error::new(Code::OrchestrationError, format!("a connection broke: {}", cause.kind()))
}
