//! An agent's pipes as lines of JSON, in bounded memory.

use std::io;
use std::sync::{Arc, OnceLock};

use agent_client_protocol::TransportFrame;
use envlink_policy::text::quoted;
use futures::{Sink, SinkExt, Stream, StreamExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

/// Room for a tool result that holds an image.
const LONGEST_LINE: usize = 16 << 20;

/// How the agent broke the protocol, once it has: the rest of a sentence about it.
pub(super) type Breach = Arc<OnceLock<String>>;

pub(super) fn outgoing(input: ChildStdin) -> impl Sink<String, Error = io::Error> {
    SinkExt::<String>::sink_map_err(FramedWrite::new(input, LinesCodec::new()), io::Error::other)
}

/// The agent's messages, up to the first thing that is not one.
///
/// The protocol library queues whatever it is given, so a line is read only when `inbox` has room.
pub(super) fn incoming<T>(
    output: ChildStdout,
    inbox: mpsc::Sender<T>,
    breach: Breach,
) -> impl Stream<Item = io::Result<String>> {
    let lines = FramedRead::new(output, LinesCodec::new_with_max_length(LONGEST_LINE));
    let paced = lines.then(move |line| {
        let inbox = inbox.clone();
        async move {
            // Lets the library hand on the line before this one.
            tokio::task::yield_now().await;
            drop(inbox.reserve().await);
            line
        }
    });
    paced
        .filter(|line| std::future::ready(!line.as_ref().is_ok_and(|line| line.trim().is_empty())))
        .scan(breach, |breach, line| {
            let message = check(line).map_err(|how| breach.set(how));
            std::future::ready(message.ok().filter(|_| breach.get().is_none()).map(Ok))
        })
}

fn check(line: Result<String, LinesCodecError>) -> Result<String, String> {
    match line {
        Ok(line) => match TransportFrame::parse_json(&line) {
            TransportFrame::Single(_) => Ok(line),
            _ => Err(format!("wrote something that is not ACP: {}", quoted(&line))),
        },
        Err(LinesCodecError::MaxLineLengthExceeded) => {
            Err(format!("wrote a line of more than {} MiB", LONGEST_LINE >> 20))
        }
        Err(LinesCodecError::Io(error)) => Err(format!("wrote something that is not ACP: {error}")),
    }
}
