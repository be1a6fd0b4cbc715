//! Turning what a command prints into events.

#[cfg(unix)]
use std::os::fd::AsFd as Descriptor;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Descriptor;

use envlink_lifecycle::RunEvent;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::sync::CancellationToken;

use crate::RunControl;
use crate::log_tail::LogTail;
use crate::process::PIPE_DRAIN_TIMEOUT;

/// The most that one event holds, and the usual size of a pipe.
const CHUNK: usize = 64 << 10;

/// Passes a pipe on as events until it closes, and returns the end of it if it is standard error.
pub(super) async fn relay<P: AsyncRead + Unpin>(
    mut pipe: P,
    enlarge: fn(&P),
    stderr: bool,
    control: &RunControl,
    gone: &CancellationToken,
) -> LogTail {
    let (mut pending, tail, mut is_enlarged) = (Vec::new(), LogTail::default(), false);
    loop {
        pending.reserve(CHUNK);
        let silence = async {
            gone.cancelled().await;
            tokio::time::sleep(PIPE_DRAIN_TIMEOUT).await;
        };
        let open = tokio::select! {
            biased;
            read = pipe.read_buf(&mut pending) => read.is_ok_and(|length| length > 0),
            () = silence => false,
        };
        let whole = if open { whole_characters(&pending) } else { pending.len() };
        let unfinished = pending.split_off(whole);
        let chunk = std::mem::replace(&mut pending, unfinished);
        if stderr {
            tail.push(&chunk);
        }
        if chunk.len() >= CHUNK / 2 && !std::mem::replace(&mut is_enlarged, true) {
            enlarge(&pipe);
        }
        if !chunk.is_empty() {
            control.emit(RunEvent::Output { bytes: chunk, stderr }).await;
        }
        if !open {
            return tail;
        }
    }
}

/// Lets a command that prints a lot go on while the store commits, so that the next commit takes full
/// chunks. Others keep the usual size, since a user's pipes share one allowance.
pub(super) fn enlarge(_pipe: &impl Descriptor) {
    // The system may refuse, which only costs speed.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 1 << 20);
}

/// The length of `bytes` without a UTF-8 character that has only begun at its end.
fn whole_characters(bytes: &[u8]) -> usize {
    let unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::whole_characters;

    #[test]
    fn output_is_never_cut_inside_a_character() {
        let text = "a語😀".as_bytes();
        let cuts: Vec<usize> = (0..=text.len()).map(|end| whole_characters(&text[..end])).collect();
        assert_eq!(cuts, [0, 1, 1, 1, 4, 4, 4, 4, 8]);
        assert_eq!(whole_characters(&[0xff, 0xff]), 2, "bytes that are not text pass at once");
    }
}
