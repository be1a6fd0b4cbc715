//! The input of running commands. It is in memory only, and arrives in pieces that may be repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use envlink_lifecycle::WindowSize;
use envlink_platform::terminal::{Size, Window};
use envlink_policy::{Code, Error, InputPermit, Result, ThreadId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

/// Bounded, so that a command that reads slowly slows its writer down.
const QUEUED_PIECES: usize = 2;

/// The running commands that take input.
#[derive(Debug, Clone, Default)]
pub struct Inputs(watch::Sender<HashMap<ThreadId, Arc<CommandInput>>>);

#[derive(Debug)]
pub struct CommandInput {
    /// An empty piece is the end.
    queue: mpsc::Sender<Vec<u8>>,
    window: Option<Window>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    writer: Option<u64>,
    received: u64,
    has_ended: bool,
}

/// A part of one writer's input.
pub struct Piece<'a> {
    pub writer: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
    pub is_last: bool,
    pub size: Option<WindowSize>,
}

/// The command's end. It is listed in [`Inputs`] until this is dropped.
pub(crate) struct Reader {
    pub(crate) pieces: mpsc::Receiver<Vec<u8>>,
    inputs: Inputs,
    thread: ThreadId,
}

impl Inputs {
    pub(crate) fn add(&self, thread: &ThreadId, window: Option<Window>) -> Reader {
        let (queue, pieces) = mpsc::channel(QUEUED_PIECES);
        let input = Arc::new(CommandInput { queue, window, progress: Mutex::default() });
        self.0.send_modify(|all| drop(all.insert(thread.clone(), input)));
        Reader { pieces, inputs: self.clone(), thread: thread.clone() }
    }

    pub fn of(&self, thread: &ThreadId, _permit: &InputPermit) -> Option<Arc<CommandInput>> {
        self.0.borrow().get(thread).cloned()
    }

    /// Resolves once the thread's command is running.
    pub async fn started(&self, thread: &ThreadId) {
        // The sender is `self`, so it cannot be gone.
        let _ = self.0.subscribe().wait_for(|all| all.contains_key(thread)).await;
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.inputs.0.send_modify(|all| drop(all.remove(&self.thread)));
    }
}

impl CommandInput {
    /// Makes `writer` the only one. Two writers' bytes would make one wrong file, but anyone's keys are keys.
    pub fn claim(&self, writer: u64, size: Option<WindowSize>) -> Result<()> {
        let mut progress = self.progress.lock();
        if progress.writer == Some(writer) || progress.has_ended {
            return Ok(());
        }
        if self.window.is_none() && progress.received > 0 {
            return Err(taken());
        }
        // A program redraws its screen when the size changes, and the write that follows changes it back.
        if progress.writer.is_some() {
            self.resize(size.map(|size| WindowSize { columns: size.columns ^ 1, ..size }));
        }
        *progress = Progress { writer: Some(writer), ..Progress::default() };
        Ok(())
    }

    /// Takes what is new in `piece`, if there is room within `patience`. Returns how much of its writer's
    /// input has been taken in all, or `None` if no more is wanted.
    pub async fn write(&self, piece: Piece<'_>, patience: Duration) -> Result<Option<u64>> {
        let Some(new) = self.progress.lock().new_part(&piece)? else { return Ok(None) };
        self.resize(piece.size);
        // A terminal has no end but its command's.
        let is_last = piece.is_last && self.window.is_none();
        let needed = usize::from(!new.is_empty()) + usize::from(is_last);
        let room = tokio::time::timeout(patience, self.queue.reserve_many(needed)).await;

        // A repeat of this piece may have got in meanwhile.
        let mut progress = self.progress.lock();
        let Some(new) = progress.new_part(&piece)? else { return Ok(None) };
        match room {
            Ok(Ok(places)) => {
                let pieces = [(!new.is_empty()).then(|| new.to_vec()), is_last.then(Vec::new)];
                places.zip(pieces.into_iter().flatten()).for_each(|(to, piece)| to.send(piece));
                progress.received += new.len() as u64;
                progress.has_ended = is_last;
                Ok((!is_last).then_some(progress.received))
            }
            Ok(Err(_closed)) => Ok(None),
            Err(_full) => Ok(Some(progress.received)),
        }
    }

    fn resize(&self, size: Option<WindowSize>) {
        if let Some((window, WindowSize { rows, columns })) = self.window.as_ref().zip(size) {
            // It fails only when the command has gone.
            let _ = window.resize(Size { rows, columns });
        }
    }
}

impl Progress {
    /// `None` if the input has ended.
    fn new_part<'a>(&self, piece: &Piece<'a>) -> Result<Option<&'a [u8]>> {
        if self.has_ended {
            return Ok(None);
        }
        if self.writer != Some(piece.writer) {
            return Err(taken());
        }
        let known = self.received.checked_sub(piece.offset).and_then(|count| count.try_into().ok());
        match known.map(|known: usize| piece.bytes.get(known..)) {
            Some(Some(new)) => Ok(Some(new)),
            Some(None) if !piece.is_last => Ok(Some(&[])),
            _ => Err(Error::invalid("that piece of input does not follow the one before it")),
        }
    }
}

fn taken() -> Error {
    Error::new(Code::RequestConflict, "the command takes its input from another process")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_byte_is_taken_once_and_in_order_and_from_one_writer() {
        let (inputs, thread) = (Inputs::default(), ThreadId::from([1; 10]));
        let mut reader = inputs.add(&thread, None);
        let input = inputs.0.borrow()[&thread].clone();
        let write = async |writer, offset, bytes: &[u8], is_last| {
            let piece = Piece { writer, offset, bytes, is_last, size: None };
            input.write(piece, Duration::ZERO).await.map_err(|error| error.code)
        };

        input.claim(1, None).unwrap();
        assert_eq!(write(1, 0, b"ab", false).await, Ok(Some(2)));
        assert_eq!(write(1, 0, b"ab", false).await, Ok(Some(2)), "a repeat");
        assert_eq!(write(1, 1, b"bc", false).await, Ok(Some(3)), "an overlap");
        assert_eq!(write(1, 3, b"d", false).await, Ok(Some(3)), "no room");
        assert_eq!(write(1, 4, b"e", true).await, Err(Code::InvalidRequest), "a gap");
        assert_eq!(write(1, 0, b"a", true).await, Err(Code::InvalidRequest), "an early end");
        assert!(input.claim(2, None).is_err());
        assert_eq!(write(2, 3, b"", true).await, Err(Code::RequestConflict));

        let mut next = || reader.pieces.try_recv().unwrap();
        assert_eq!([next(), next()].concat(), b"abc");
        assert_eq!(write(1, 3, b"d", true).await, Ok(None));
        assert_eq!([next(), next()], [b"d".to_vec(), Vec::new()]);
    }
}
