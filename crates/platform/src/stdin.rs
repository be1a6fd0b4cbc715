//! What this process's standard input is, without reading it.

use std::io::{IsTerminal, stdin};

/// Whether there is nothing to pass on: it is the null device, or a terminal that this process would be
/// suspended for reading.
pub fn is_absent() -> bool {
    if stdin().is_terminal() {
        return !crate::process::is_foreground();
    }
    #[cfg(unix)]
    return match (rustix::fs::fstat(stdin()), rustix::fs::stat("/dev/null")) {
        (Ok(own), Ok(null)) => (own.st_dev, own.st_ino) == (null.st_dev, null.st_ino),
        (own, _) => own.is_err(),
    };
    #[cfg(not(unix))]
    return false;
}

/// Whether it is a pipe or a file with bytes that nobody has read.
pub fn has_unread_bytes() -> bool {
    #[cfg(unix)]
    return !stdin().is_terminal()
        && rustix::io::ioctl_fionread(stdin()).is_ok_and(|count| count > 0);
    #[cfg(not(unix))]
    return false;
}
