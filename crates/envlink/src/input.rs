//! Arguments that stand for something else: standard input, or a file.

use std::io::{BufRead, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use envlink_policy::{Error, Result, limits};
use tokio::io::{AsyncReadExt, Stdin};
use tokio::sync::{Mutex, MutexGuard};

/// The longest message, in the widest characters, and one more.
const MAX_BYTES: u64 = (limits::MESSAGE.max as u64 + 1) * 4;

/// The most that one read of [`SharedStdin`] gives, and the usual size of a pipe.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;

static STDIN: LazyLock<Mutex<Stdin>> = LazyLock::new(|| Mutex::new(tokio::io::stdin()));

/// Standard input, for one reader at a time: a question, and then the command. A read cannot be cancelled,
/// so what one reader was still waiting for goes to the next.
pub(crate) struct SharedStdin(MutexGuard<'static, Stdin>);

impl SharedStdin {
    pub(crate) async fn take() -> Self {
        Self(STDIN.lock().await)
    }

    pub(crate) fn try_take() -> Option<Self> {
        STDIN.try_lock().ok().map(Self)
    }

    /// From a terminal, a line. `None` is the end. Dropping the future loses nothing.
    pub(crate) async fn read(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        let mut chunk = vec![0; CHUNK_BYTES];
        let length = self.0.read(&mut chunk).await?;
        chunk.truncate(length);
        chunk.shrink_to_fit();
        Ok((length > 0).then_some(chunk))
    }
}

/// A task or a message.
pub(crate) fn text(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_BYTES).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 == MAX_BYTES {
        limits::MESSAGE.check(limits::MESSAGE.max + 1)?;
    }
    envlink_policy::text::decode(&bytes)
        .ok_or_else(|| Error::invalid("standard input is not UTF-8 text"))
}

/// Text with an invite in it. On a terminal, an empty line ends it.
pub(crate) fn invite(words: &[String]) -> Result<String> {
    if words != ["-"] {
        return Ok(words.join(" "));
    }
    let (is_terminal, mut bytes) = (std::io::stdin().is_terminal(), Vec::new());
    if is_terminal {
        crate::output::progress("Paste the invite, then press Enter twice:");
    }
    for line in std::io::stdin().lock().take(MAX_BYTES).split(b'\n') {
        let line = line.map_err(unreadable)?;
        if is_terminal && line.trim_ascii().is_empty() {
            break;
        }
        bytes.extend(line);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Makes a path absolute, since the node has another working folder.
pub(crate) fn path(typed: &Path) -> std::io::Result<PathBuf> {
    std::path::absolute(envlink_platform::expand_tilde(typed))
}

pub(crate) fn paths(typed: Vec<PathBuf>) -> Vec<PathBuf> {
    typed.into_iter().map(|typed| path(&typed).unwrap_or(typed)).collect()
}

fn unreadable(cause: std::io::Error) -> Error {
    Error::invalid(format!("cannot read standard input: {cause}"))
}
