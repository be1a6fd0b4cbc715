//! An agent's pipes as lines of JSON, in bounded memory.

use std::io;
use std::sync::{Arc, OnceLock};

use envlink_policy::text::{one_line, quoted};
use futures::{Sink, SinkExt, Stream, StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::decoder::{Decoder, HEAD, Unreadable};
use super::message::Incoming;
use crate::log_tail::LogTail;

/// Room for a tool result that holds an image. A longer line is skipped.
const MAX_LINE_LENGTH: u64 = 16 << 20;
/// An agent that writes this many bytes without one message is not speaking ACP.
const MAX_NOISE: u64 = 64 << 20;
/// How many lines that are not ACP go into the node's log at its usual level.
const MAX_LOGGED: usize = 100;
const MAX_LOGGED_LENGTH: usize = 400;

/// How the agent broke the protocol, once it has. The text follows its name in the error.
pub(super) type ProtocolViolation = Arc<OnceLock<String>>;

struct Reader {
    output: BufReader<ChildStdout>,
    decoder: Decoder,
    inbox: mpsc::Sender<Incoming>,
    violation: ProtocolViolation,
    log: LogTail,
    logged: usize,
}

pub(super) fn outgoing(input: ChildStdin) -> impl Sink<String, Error = io::Error> {
    SinkExt::<String>::sink_map_err(FramedWrite::new(input, LinesCodec::new()), io::Error::other)
}

/// The agent's messages. Whatever else it prints goes to `log`.
///
/// The protocol library queues whatever it is given, so it gets a message only when `inbox` has room.
pub(super) fn incoming(
    output: ChildStdout,
    inbox: mpsc::Sender<Incoming>,
    violation: ProtocolViolation,
    log: LogTail,
) -> impl Stream<Item = io::Result<String>> {
    let (output, decoder) = (BufReader::with_capacity(64 << 10, output), Decoder::default());
    let reader = Reader { output, decoder, inbox: inbox.clone(), violation, log, logged: 0 };
    let lines = stream::unfold(reader, |mut reader| async {
        let messages = reader.next().await.map_err(|how| reader.violation.set(how)).ok()??;
        reader.violation.get().is_none().then_some((stream::iter(messages), reader))
    });
    lines.flatten().then(move |message| {
        let inbox = inbox.clone();
        async move {
            // Lets the library hand on the message before this one.
            tokio::task::yield_now().await;
            drop(inbox.reserve().await);
            Ok(message)
        }
    })
}

impl Reader {
    /// The messages of the next line that has any. `None` at the end of the output.
    async fn next(&mut self) -> Result<Option<Vec<String>>, String> {
        let mut noise = 0;
        loop {
            let Some((line, length)) = self.line(MAX_NOISE - noise).await else { return Ok(None) };
            let is_whole = length < MAX_LINE_LENGTH;
            if is_whole && let Some(messages) = self.decoder.messages(&line) {
                return Ok(Some(messages));
            }
            noise += length;
            match Unreadable::of(&line) {
                _ if noise >= MAX_NOISE => {
                    let amount = MAX_NOISE >> 20;
                    return Err(format!("wrote {amount} MiB that is not ACP: {}", quoted(&line)));
                }
                // A line without an end is the last of a process that died, which says more.
                Unreadable::Essential if is_whole && !line.ends_with('\n') => return Ok(None),
                Unreadable::Essential if is_whole => {
                    return Err(format!("wrote a message that is not valid: {}", quoted(&line)));
                }
                Unreadable::Essential => {
                    return Err(format!(
                        "wrote a message of more than {} MiB",
                        MAX_LINE_LENGTH >> 20
                    ));
                }
                Unreadable::Reply => drop(self.inbox.send(Incoming::LostText).await),
                Unreadable::ToolUpdate => drop(self.inbox.send(Incoming::LostToolUpdate).await),
                Unreadable::Noise => {}
            }
            self.log(&line);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// The next line and its length. Of a line that is too long only the head is kept, and no more is
    /// read than `limit`.
    async fn line(&mut self, limit: u64) -> Option<(String, u64)> {
        let mut line = Vec::new();
        let mut length = self.read(&mut line).await?;
        if length == MAX_LINE_LENGTH {
            let mut rest = line.split_off(HEAD);
            while !rest.ends_with(b"\n") && length < limit {
                rest.clear();
                length += self.read(&mut rest).await?;
            }
        }
        let text = String::from_utf8(line)
            .unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned());
        Some((text, length))
    }

    async fn read(&mut self, line: &mut Vec<u8>) -> Option<u64> {
        let length = (&mut self.output).take(MAX_LINE_LENGTH).read_until(b'\n', line).await.ok()?;
        (length > 0).then_some(length as u64)
    }

    fn log(&mut self, line: &str) {
        let line = one_line(line, MAX_LOGGED_LENGTH);
        if line.is_empty() {
            return;
        }
        self.log.push(format!("{line}\n").as_bytes());
        self.logged += 1;
        if self.logged <= MAX_LOGGED {
            tracing::info!(%line, "an agent printed a line that is not ACP");
        } else {
            tracing::debug!(%line, "an agent printed a line that is not ACP");
        }
    }
}
