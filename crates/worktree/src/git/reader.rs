//! One `git cat-file` that answers many questions. Starting git for each would take most of a small
//! task's time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use envlink_policy::{ObjectId, Result};
use parking_lot::Mutex;

use super::Git;

/// No more is read of an object. A peer can make one of any size.
const MAX_READ_BYTES: u64 = 8 << 20;
/// A tree can have hundreds of submodules. Beyond this many processes, each ends after its answer.
const MAX_KEPT: usize = 16;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Its process starts at the first question.
#[derive(Debug, Default)]
pub(super) struct Reader(Mutex<Option<Process>>);

pub(crate) struct Object {
    pub(crate) id: ObjectId,
    pub(crate) size: u64,
    /// `None` if it is too large.
    pub(crate) content: Option<Vec<u8>>,
}

#[derive(Debug)]
struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Reader {
    /// `None` if `revision` names no object that is there, or git refuses the repository.
    pub(super) fn read(&self, git: &Git, revision: &str) -> Result<Option<Object>> {
        if revision.contains('\n') {
            return Ok(None);
        }
        let mut kept = self.0.lock();
        if let Some(Ok(object)) = kept.as_mut().map(|process| process.ask(revision)) {
            return Ok(object);
        }
        *kept = None;
        let mut process = Process::start(git).map_err(|cause| git.not_started(cause))?;
        let Ok(object) = process.ask(revision) else { return Ok(None) };
        *kept = Some(process).filter(|_| RUNNING.load(Ordering::Relaxed) <= MAX_KEPT);
        Ok(object)
    }

    pub(super) fn close(&self) {
        self.0.lock().take();
    }
}

impl Process {
    fn start(git: &Git) -> io::Result<Self> {
        let mut child =
            git.spawn(&["cat-file", "--batch"], [Stdio::piped(), Stdio::piped(), Stdio::null()])?;
        let answers = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Ok(Self { child, answers })
    }

    fn ask(&mut self, revision: &str) -> io::Result<Option<Object>> {
        let questions = self.child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        questions.write_all(format!("{revision}\n").as_bytes())?;
        Object::next(&mut self.answers)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Object {
    /// Reads one answer of `git cat-file --batch`. `None` if the object is not there.
    pub(super) fn next(answers: &mut dyn BufRead) -> io::Result<Option<Self>> {
        let line = answers.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let heading = |mut words: std::str::Split<'_, char>| {
            Some((words.next()?.parse().ok()?, words.nth(1)?.parse().ok()?))
        };
        let Some((id, size)) = heading(line.split(' ')) else { return Ok(None) };
        let mut content = (size <= MAX_READ_BYTES).then(Vec::new);
        match &mut content {
            Some(content) => drop(answers.take(size).read_to_end(content)?),
            None => drop(io::copy(&mut answers.take(size), &mut io::sink())?),
        }
        answers.read_exact(&mut [0])?;
        Ok(Some(Self { id, size, content }))
    }
}
