//! Giving a command its input, on this machine or over a link.

use std::time::Duration;

use envlink_api::{InputState, InputWritten, WriteInput};
use envlink_engine::auth::Credentials;
use envlink_engine::requests::input::{self, Destination};
use envlink_policy::Result;
use envlink_providers::Piece;

use crate::node::Node;
use crate::remote::Remote;

/// How long a call waits for its command to start, or to read. Its caller then repeats it, and so is
/// checked again.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn write(
    node: &Node,
    who: &Credentials,
    mut request: WriteInput,
) -> Result<InputWritten> {
    let bytes = std::mem::take(&mut request.bytes);
    let nothing = |state| Ok(InputWritten { state, received: 0 });
    let input = loop {
        let (asked, length) = (request.clone(), bytes.len());
        let found =
            node.read_as(who, move |txn, caller| input::destination(txn, caller, &asked, length));
        let (thread, permit) = match found.await? {
            Destination::Here(thread, permit) => (thread, permit),
            Destination::OverLink(forward, task) => {
                let request = WriteInput { task: task.to_string(), bytes, ..request };
                return Remote::new(node, *forward)?.call_in_bulk(request).await;
            }
            Destination::Undelivered => return nothing(InputState::Waiting),
            Destination::Ended => return nothing(InputState::Closed),
        };
        match node.processes.inputs.of(&thread, &permit) {
            Some(input) => break input,
            None if !std::mem::take(&mut request.wait) => return nothing(InputState::Waiting),
            None => {
                drop(tokio::time::timeout(PATIENCE, node.processes.inputs.started(&thread)).await)
            }
        }
    };

    let WriteInput { writer, claim, offset, end, size, .. } = request;
    if claim {
        input.claim(writer, size)?;
    }
    let piece = Piece { writer, offset, bytes: &bytes, is_last: end, size };
    match input.write(piece, PATIENCE).await? {
        Some(received) => Ok(InputWritten { state: InputState::Open, received }),
        None => nothing(InputState::Closed),
    }
}
