//! The messages for a link's failures, and for the errors of the machine that it leads to.

use crate::escalation::{self, Via};
use crate::text::{one_line, printable};
use crate::{Access, Code, Error, LinkRef, Mode, Source, Terms};

/// Why a link cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkFault {
    Unreachable {
        cause: String,
    },
    /// The machine at `address` has a different key.
    IdentityMismatch {
        address: String,
    },
    Revoked,
    Expired,
    /// This machine's owner gave the link up.
    Unlinked,
    Incompatible,
}

/// A peer's error can be any length. These bound what is kept of it.
const PEER_MESSAGE: usize = 2_000;
const PEER_STDERR: usize = 8_000;
const PEER_LIMITS: usize = Source::ALL.len() * Mode::ALL.len();

impl LinkRef {
    pub fn fault(&self, fault: &LinkFault) -> Error {
        let label = &self.label;
        let pair_again =
            format!("on {label} run `envlink invite`, and pass it to `envlink link` here");
        let (code, message, help) = match fault {
            LinkFault::Unreachable { cause } => (
                Code::LinkUnreachable,
                format!("the link to \"{label}\" is unreachable: {cause}"),
                format!(
                    "check that {label} is awake and running `envlink serve`; `envlink links` shows the addresses that are tried"
                ),
            ),
            LinkFault::IdentityMismatch { address } => (
                Code::LinkIdentityMismatch,
                format!(
                    "the machine at {address} is not \"{label}\": it has a different key, so nothing was sent to it"
                ),
                format!("if {label} moved or has a new key, link again: {pair_again}"),
            ),
            LinkFault::Revoked => {
                (Code::LinkRevoked, format!("the link to \"{label}\" was revoked"), pair_again)
            }
            LinkFault::Expired => {
                (Code::LinkExpired, format!("the link to \"{label}\" has expired"), pair_again)
            }
            LinkFault::Unlinked => (
                Code::LinkRevoked,
                format!("the link to \"{label}\" was removed with `envlink unlink`"),
                pair_again,
            ),
            LinkFault::Incompatible => (
                Code::LinkIncompatible,
                format!(
                    "the link to \"{label}\" leads to a version of envlink that this one does not understand"
                ),
                format!("upgrade envlink here and on {label}"),
            ),
        };
        Error::new(code, message).help(help).link(self.clone())
    }

    pub(crate) fn read_only(&self, terms: &Terms) -> Error {
        let (label, known_as) = (&self.label, &terms.known_as);
        Error::denied(format!(
            "the link to \"{label}\" was approved with read-only access, so it cannot start or change anything there"
        ))
        .help(format!("on {label} run `envlink access {known_as} approval-required`"))
        .link(self.clone())
    }

    /// Rewords a peer's refusal of a new thread as the same check on this side would word it.
    pub fn refused_start(&self, terms: &Terms, error: Error) -> Error {
        // The far side knows the access better than this side, which may not have heard of a change.
        let link = Self { access: self.access_in(&error), ..self.clone() };
        match (error.code, error.requested.and_then(Mode::runtime)) {
            (Code::RuntimeModeEscalationDenied, Some(mode))
                if (1..=PEER_LIMITS).contains(&error.limits.len()) =>
            {
                let via = Via { from: None, to: Some((&link, terms)) };
                escalation::of_start(mode, error.limits, via).link(link)
            }
            (Code::CapabilityDenied, _) if link.access == Access::ReadOnly => link.read_only(terms),
            _ => self.relayed(error),
        }
    }

    /// A local refusal, which stopped a request before it was sent over the link.
    pub fn not_sent(&self, error: Error) -> Error {
        let message = format!("{}; nothing was sent to \"{}\"", error.message, self.label);
        Error { message, ..error }.link(self.clone())
    }

    /// An error from the peer. Its code is kept, and its text is bounded and made printable.
    pub fn relayed(&self, error: Error) -> Error {
        let link = Self { access: self.access_in(&error), ..self.clone() };
        let tail = |text: String| {
            let skipped = text.chars().count().saturating_sub(PEER_STDERR);
            printable(&text.chars().skip(skipped).collect::<String>())
        };
        Error {
            message: format!("on \"{}\", {}", self.label, one_line(&error.message, PEER_MESSAGE)),
            help: error.help.as_deref().map(|help| one_line(help, PEER_MESSAGE)),
            retryable: error.retryable && error.code.is_retryable(),
            stderr: error.stderr.map(tail),
            limits: error.limits.into_iter().take(PEER_LIMITS).collect(),
            ..error
        }
        .link(link)
    }

    fn access_in(&self, error: &Error) -> Access {
        let own = error.link.as_ref().filter(|link| link.environment_id == self.environment_id);
        own.map_or(self.access, |link| link.access)
    }
}
