//! Why dialling an address failed.

use std::io::{self, ErrorKind};

use envlink_policy::LinkFault;

use crate::{Address, tls};

/// Each message completes a sentence that begins with the address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DialError {
    #[error("refused the connection")]
    Refused,
    #[error("did not answer")]
    TimedOut,
    #[error("has no route")]
    NoRoute,
    /// macOS 15 and later give the same error for both.
    #[error(
        "has no route, or envlink is not allowed in System Settings > Privacy & Security > Local Network"
    )]
    NoRouteOrDenied,
    #[error("could not be found")]
    UnknownName,
    #[error("is blocked on this machine")]
    Blocked,
    #[error("closed the connection")]
    Closed,
    #[error("is not an envlink node")]
    NotANode,
    #[error("has a different key")]
    WrongKey,
    /// Two machines often have the same address, on a container bridge for example.
    #[error("leads back to this machine")]
    OwnKey,
    #[error("was not tried, because this machine's config names no relay")]
    NoRelay,
    #[error("is unreachable, because this machine is not connected to that relay")]
    RelayDown,
    #[error("could not be dialled")]
    Other,
}

impl DialError {
    /// The link's fault when all of its addresses failed.
    pub fn link_fault<'a>(errors: impl IntoIterator<Item = (&'a Address, Self)>) -> LinkFault {
        let mut causes = Vec::new();
        for (address, error) in errors {
            if error == Self::WrongKey {
                return LinkFault::IdentityMismatch { address: address.short_form() };
            }
            causes.push(format!("{} {error}", address.short_form()));
        }
        let cause =
            if causes.is_empty() { "no address is known".into() } else { causes.join(", ") };
        LinkFault::Unreachable { cause }
    }
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        use ErrorKind::*;
        let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
        match error.kind() {
            _ if tls_error == Some(&tls::WRONG_KEY) => Self::WrongKey,
            _ if tls_error == Some(&tls::OWN_KEY) => Self::OwnKey,
            ConnectionRefused => Self::Refused,
            TimedOut => Self::TimedOut,
            HostUnreachable if cfg!(target_os = "macos") => Self::NoRouteOrDenied,
            HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable => Self::NoRoute,
            InvalidData => Self::NotANode,
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected => {
                Self::Closed
            }
            PermissionDenied => Self::Blocked,
            _ => Self::Other,
        }
    }
}
