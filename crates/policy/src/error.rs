//! The one error that the CLI, the tools, a peer and the audit log all render.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::{Limit, LinkRef, Mode, words};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong, on one line, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub help: Option<String>,
    /// Whether the same request may succeed later, unchanged.
    pub retryable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requested: Option<Mode>,
    /// The ceilings that `requested` exceeds, narrowest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<LinkRef>>,
    /// The end of what a failed provider wrote to its standard error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// When a quota that is spent comes back. Boxed, since every result has room for an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Box<Timestamp>>,
}

impl Error {
    /// Ends the message of a failure that left everything as it was.
    pub const UNCHANGED: &str = ", and nothing was changed";

    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            help: None,
            retryable: code.is_retryable(),
            requested: None,
            limits: Vec::new(),
            link: None,
            stderr: None,
            resets_at: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(Code::CapabilityDenied, message)
    }

    /// What a peer is told of a request that this version cannot honour in full.
    pub fn incompatible() -> Self {
        Self::new(Code::LinkIncompatible, "this version of envlink does not understand the request")
            .help("upgrade envlink on both machines")
    }

    /// The port `local` cannot be listened on, to forward it to a task's `port`.
    pub fn unusable_port(local: u16, port: u16, cause: std::io::ErrorKind) -> Self {
        let why = match cause {
            std::io::ErrorKind::AddrInUse => "is in use".to_owned(),
            cause => format!("cannot be used: {cause}"),
        };
        Self::new(Code::RequestConflict, format!("the port {local} on this machine {why}"))
            .help(format!("choose another local port, or use 0:{port} for any free one"))
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    #[must_use]
    pub fn link(self, link: LinkRef) -> Self {
        Self { link: Some(Box::new(link)), ..self }
    }

    /// This failure came after work had started, as `what` says. To repeat the request would repeat
    /// that work.
    #[must_use]
    pub fn after(self, what: &str) -> Self {
        let message = format!("{what}, but {}", self.message.replace(Self::UNCHANGED, ""));
        let error = Self { message, retryable: false, ..self };
        match error.code {
            Code::OrchestrationError => {
                error.help("fix the cause, and check what it changed before you run it again")
            }
            _ => error,
        }
    }

    /// The help names a tool's argument. To a person, the same thing is a flag or a field of a form.
    pub fn help_for_people(&self) -> Option<String> {
        self.help.as_ref().map(|help| help.replace("runtimeMode", "the mode"))
    }
}

/// The message, and the help after it, for places that have room for one text only.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Error {}

words! {
    /// The stable name of a kind of error.
    Code, "an error code" {
        RuntimeModeEscalationDenied = "runtime_mode_escalation_denied",
        InteractionModeEscalationDenied = "interaction_mode_escalation_denied",
        RuntimeModeUnsupported = "runtime_mode_unsupported",
        InteractionModeUnsupported = "interaction_mode_unsupported",
        CapabilityDenied = "capability_denied",
        ParentNotActive = "parent_not_active",
        InvalidRequest = "invalid_request",
        TargetRequired = "target_required",
        RequestConflict = "request_conflict",
        LimitExceeded = "limit_exceeded",
        ProjectNotFound = "project_not_found",
        ThreadNotFound = "thread_not_found",
        TaskNotFound = "task_not_found",
        ApprovalNotFound = "approval_not_found",
        QuestionNotFound = "question_not_found",
        ThreadNotSendable = "thread_not_sendable",
        ProviderUnavailable = "provider_unavailable",
        ModelUnavailable = "model_unavailable",
        SandboxUnavailable = "sandbox_unavailable",
        ProviderAuth = "provider_auth",
        ProviderQuota = "provider_quota",
        ProviderError = "provider_error",
        CommandFailed = "command_failed",
        ApprovalDenied = "approval_denied",
        TimedOut = "timed_out",
        NoMachineFits = "no_machine_fits",
        LinkNotFound = "link_not_found",
        LinkUnreachable = "link_unreachable",
        LinkRevoked = "link_revoked",
        LinkExpired = "link_expired",
        LinkIdentityMismatch = "link_identity_mismatch",
        LinkIncompatible = "link_incompatible",
        PairingRejected = "pairing_rejected",
        NodeUnreachable = "node_unreachable",
        OrchestrationError = "orchestration_error",
    }
}

words! {
    /// The families of codes. Retries, gRPC statuses and exit statuses follow from these.
    Class, "an error class" {
        /// The request makes no sense.
        Usage = "usage",
        /// The request was understood and is not allowed.
        Refused = "refused",
        /// What the request names is not there, or not for this caller to see.
        Missing = "missing",
        /// The link's credentials are not accepted.
        Unlinked = "unlinked",
        /// The node or the link did not answer.
        Unreachable = "unreachable",
        /// The work was tried and did not succeed.
        Failed = "failed",
    }
}

impl Code {
    pub fn class(self) -> Class {
        match self {
            Self::InvalidRequest | Self::TargetRequired => Class::Usage,
            Self::RuntimeModeEscalationDenied
            | Self::InteractionModeEscalationDenied
            | Self::RuntimeModeUnsupported
            | Self::InteractionModeUnsupported
            | Self::CapabilityDenied
            | Self::ParentNotActive
            | Self::RequestConflict
            | Self::LimitExceeded
            | Self::ThreadNotSendable
            | Self::ProviderUnavailable
            | Self::ModelUnavailable
            | Self::SandboxUnavailable
            | Self::NoMachineFits
            | Self::LinkIncompatible
            | Self::PairingRejected => Class::Refused,
            Self::ProjectNotFound
            | Self::ThreadNotFound
            | Self::TaskNotFound
            | Self::ApprovalNotFound
            | Self::QuestionNotFound
            | Self::LinkNotFound => Class::Missing,
            Self::LinkRevoked | Self::LinkExpired => Class::Unlinked,
            Self::LinkUnreachable | Self::LinkIdentityMismatch | Self::NodeUnreachable => {
                Class::Unreachable
            }
            Self::ProviderAuth
            | Self::ProviderQuota
            | Self::ProviderError
            | Self::CommandFailed
            | Self::ApprovalDenied
            | Self::TimedOut
            | Self::OrchestrationError => Class::Failed,
        }
    }

    pub fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::LinkUnreachable
                | Self::NodeUnreachable
                | Self::ProviderQuota
                | Self::OrchestrationError
        )
    }
}
