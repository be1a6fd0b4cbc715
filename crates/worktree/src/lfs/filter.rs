//! The filter that turns large files into pointers and back, by git's protocol for a long-running filter.
//!
//! The machine that does the work needs no `git-lfs`, and the caller's would contact its server.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use envlink_crypto::measure;
use tempfile::NamedTempFile;

use super::{Pointer, Store, VERSION};

/// The first argument that turns the program into the filter. The store's folders follow.
pub(super) const ARGUMENT: &str = "--lfs-filter";
const MAX_PACKET_BYTES: u64 = 65_516;
/// Git LFS takes nothing longer for a pointer.
const MAX_POINTER_BYTES: u64 = 1_024;

/// If git has started this process as its filter, serves it and exits.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let mut git = Packets { from: io::stdin().lock(), to: BufWriter::new(io::stdout().lock()) };
    let Err(cause) = serve(&mut git, &Store(arguments.map(PathBuf::from).collect()));
    if cause.kind() != io::ErrorKind::UnexpectedEof {
        eprintln!("envlink could not store or restore a file in Git LFS: {cause}");
        std::process::exit(1);
    }
    std::process::exit(0);
}

/// Ends when git closes its side.
fn serve(git: &mut Packets, store: &Store) -> io::Result<std::convert::Infallible> {
    git.receive(&mut io::sink())?;
    git.send_lines(&["git-filter-server", "version=2"])?;
    git.receive(&mut io::sink())?;
    git.send_lines(&["capability=clean", "capability=smudge"])?;
    let scratch = store.0.first().ok_or(io::ErrorKind::InvalidInput)?.join("tmp");
    loop {
        let mut request = Vec::new();
        git.receive(&mut request)?;
        fs::create_dir_all(&scratch)?;
        let mut content = NamedTempFile::new_in(&scratch)?;
        git.receive(&mut content)?;
        let mut start = Vec::new();
        content.reopen()?.take(MAX_POINTER_BYTES).read_to_end(&mut start)?;
        content.rewind()?;

        let is_pointer =
            start.starts_with(VERSION.as_bytes()) && start.len() < MAX_POINTER_BYTES as usize;
        let mut answer: Box<dyn Read> = if !request.starts_with(b"command=clean\n") {
            // One whose object is not here stays a pointer.
            match Pointer::parse(&start).and_then(|pointer| store.open(&pointer.oid)) {
                Some((object, _)) => Box::new(object),
                None => Box::new(content),
            }
        } else if start.is_empty() || is_pointer {
            Box::new(content)
        } else {
            Box::new(io::Cursor::new(clean(store, &content)?.text()))
        };
        git.send_lines(&["status=success"])?;
        git.send(&mut answer)?;
        git.send_lines(&[])?;
    }
}

fn clean(store: &Store, content: &NamedTempFile) -> io::Result<Pointer> {
    let (size, hash) = measure(File::open(content)?)?;
    let oid = hash.parse().map_err(|_| io::ErrorKind::InvalidData)?;
    if !store.has(&oid) {
        store.put(&oid, content.path())?;
    }
    Ok(Pointer { oid, size })
}

/// Each packet begins with its length, and an empty one ends a message.
struct Packets<R = io::StdinLock<'static>, W = BufWriter<io::StdoutLock<'static>>> {
    from: R,
    to: W,
}

impl<R: Read, W: Write> Packets<R, W> {
    fn receive(&mut self, into: &mut impl Write) -> io::Result<()> {
        loop {
            let mut digits = [0; 4];
            self.from.read_exact(&mut digits)?;
            let length = u64::from_str_radix(&String::from_utf8_lossy(&digits), 16);
            let Some(length) = length.map_err(io::Error::other)?.checked_sub(4) else {
                return Ok(());
            };
            io::copy(&mut (&mut self.from).take(length), into)?;
        }
    }

    fn send(&mut self, content: &mut impl Read) -> io::Result<()> {
        let mut packet = Vec::new();
        while content.take(MAX_PACKET_BYTES).read_to_end(&mut packet)? > 0 {
            write!(self.to, "{:04x}", packet.len() + 4)?;
            self.to.write_all(&packet)?;
            packet.clear();
        }
        self.send_lines(&[])
    }

    fn send_lines(&mut self, lines: &[&str]) -> io::Result<()> {
        lines.iter().try_for_each(|line| writeln!(self.to, "{:04x}{line}", line.len() + 5))?;
        self.to.write_all(b"0000")?;
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_comes_through_packets_whole_or_not_at_all() {
        envlink_fuzz::holds(
            (r"[0-4f\n]{0,8}", 0..20_000_usize, 0..8_usize),
            |(piece, times, cut)| {
                let content = piece.repeat(times).into_bytes();
                let mut sender = Packets { from: io::empty(), to: Vec::new() };
                sender.send(&mut content.as_slice()).unwrap();
                let from = &sender.to[..sender.to.len().saturating_sub(cut)];
                let mut received = Vec::new();
                let is_whole = Packets { from, to: io::sink() }.receive(&mut received).is_ok();
                assert_eq!(is_whole, cut == 0);
                assert!(!is_whole || received == content);
                is_whole
            },
        );
    }
}
