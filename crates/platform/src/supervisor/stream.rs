//! A command's input on its way through the control pipe. Each piece follows its length, and an empty one
//! is the end. So the supervisor can tell the end of the input from the death of the node.

use std::io::{self, Read, Write};
use std::process::ChildStdin;

use tokio::io::{AsyncWrite, AsyncWriteExt};

/// The node's end. It keeps the control pipe open.
pub struct InputStream(pub(super) Box<dyn AsyncWrite + Send + Unpin>);

impl InputStream {
    /// Waits while the command is behind. An empty piece is the end of the input.
    pub async fn send(&mut self, piece: &[u8]) -> io::Result<()> {
        self.0.write_u32(piece.len().try_into().map_err(io::Error::other)?).await?;
        self.0.write_all(piece).await?;
        self.0.flush().await
    }
}

/// The supervisor's end. Returns when the input has ended or broken off.
pub(super) fn relay(mut command: ChildStdin) {
    let mut piece = Vec::new();
    while read_piece(&mut piece).is_ok() {
        if piece.is_empty() {
            return;
        }
        // A command that closed its input only misses the rest of it.
        let _ = command.write_all(&piece);
    }
    // The command is about to be ended. Until then it must not take a part of its input for the whole.
    std::mem::forget(command);
}

pub(super) fn read_piece(piece: &mut Vec<u8>) -> io::Result<()> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    piece.resize(u32::from_be_bytes(length) as usize, 0);
    io::stdin().read_exact(piece)
}
