//! Passing standard input on to a command.

use std::io::{IsTerminal, stdin};
use std::sync::atomic::Ordering;

use envlink_platform::signal;
use envlink_policy::{Code, Error, Result, limits};
use tokio::sync::mpsc;

use super::writer::Writer;
use crate::input::{CHUNK_BYTES, SharedStdin};
use crate::output::{self, cannot_listen};

/// Chunks that are read while one piece is being sent form the next piece.
const CHUNKS_PER_PIECE: usize = limits::INPUT_BYTES.max / CHUNK_BYTES;

/// Returns when there is no more to send. An error means that the input has broken off.
pub(super) async fn send(mut writer: Writer<'_>) -> Result<()> {
    let is_ending = signal::termination_flag().map_err(cannot_listen)?;
    match writer.claim(None).await {
        Ok(true) => {}
        Ok(false) => return Ok(()),
        // The same key was used twice, and another process is sending this task's input.
        Err(error) if error.code == Code::RequestConflict => {
            output::attention("note", &error.message);
            return Ok(());
        }
        Err(error) => return Err(error),
    }

    let (was_terminal, (queue, mut chunks)) =
        (stdin().is_terminal(), mpsc::channel(CHUNKS_PER_PIECE));
    let read = async move {
        let mut input = SharedStdin::take().await;
        while let Some(chunk) = input.read().await? {
            if queue.send(chunk).await.is_err() {
                break;
            }
        }
        std::io::Result::Ok(())
    };
    let write = async {
        let mut piece = Vec::new();
        while chunks.recv_many(&mut piece, CHUNKS_PER_PIECE).await > 0 {
            if !writer.write(std::mem::take(&mut piece).concat(), None).await? {
                return Ok(false);
            }
        }
        Result::Ok(true)
    };
    let read = {
        let mut write = std::pin::pin!(write);
        let read = tokio::select! {
            biased;
            read = read => read,
            written = &mut write => return written.map(drop),
        };
        if !write.await? {
            return Ok(());
        }
        read
    };

    // The signal that ends this process also ends the one that writes to it, and a closed terminal
    // reads as empty. Neither is the end of the input.
    if is_ending.load(Ordering::SeqCst) || (was_terminal && !stdin().is_terminal()) {
        return Ok(());
    }
    read.map_err(|cause| {
        Error::new(Code::OrchestrationError, format!("cannot read standard input: {cause}"))
    })?;
    writer.end().await
}
