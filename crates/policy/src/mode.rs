//! The two axes on which a thread is limited. Each type is ordered from narrow to broad.

use crate::words;

words! {
    /// What runs without asking a person.
    RuntimeMode, "a runtime mode" {
        ApprovalRequired = "approval-required",
        AutoAcceptEdits = "auto-accept-edits",
        Auto = "auto",
        FullAccess = "full-access",
    }
}

impl RuntimeMode {
    /// Reads a mode that a caller asks for, where `inherit` is the same as none.
    pub fn or_inherit(typed: &str) -> crate::Result<Option<Self>> {
        (!typed.trim().eq_ignore_ascii_case("inherit")).then(|| typed.parse()).transpose()
    }
}

words! {
    /// Whether a thread may change anything at all.
    InteractionMode, "an interaction mode" {
        Plan = "plan",
        Default = "default",
    }
}

/// A thread's place on both axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Modes {
    pub runtime: RuntimeMode,
    pub interaction: InteractionMode,
}

words! {
    /// What a link or a client was approved with: a runtime mode, or nothing but reading.
    Access, "an access level" {
        ReadOnly = "read-only",
        ApprovalRequired = "approval-required",
        AutoAcceptEdits = "auto-accept-edits",
        Auto = "auto",
        FullAccess = "full-access",
    }
}

impl Access {
    /// The broadest mode that this access can start, if it can start any.
    pub fn mode(self) -> Option<RuntimeMode> {
        match self {
            Self::ReadOnly => None,
            Self::ApprovalRequired => Some(RuntimeMode::ApprovalRequired),
            Self::AutoAcceptEdits => Some(RuntimeMode::AutoAcceptEdits),
            Self::Auto => Some(RuntimeMode::Auto),
            Self::FullAccess => Some(RuntimeMode::FullAccess),
        }
    }
}

words! {
    /// A mode on either axis, as a refusal reports it.
    Mode, "a mode" {
        ApprovalRequired = "approval-required",
        AutoAcceptEdits = "auto-accept-edits",
        Auto = "auto",
        FullAccess = "full-access",
        Plan = "plan",
        Default = "default",
    }
}

impl Mode {
    pub fn runtime(self) -> Option<RuntimeMode> {
        RuntimeMode::ALL.iter().copied().find(|mode| Self::from(*mode) == self)
    }
}

impl From<RuntimeMode> for Mode {
    fn from(mode: RuntimeMode) -> Self {
        match mode {
            RuntimeMode::ApprovalRequired => Self::ApprovalRequired,
            RuntimeMode::AutoAcceptEdits => Self::AutoAcceptEdits,
            RuntimeMode::Auto => Self::Auto,
            RuntimeMode::FullAccess => Self::FullAccess,
        }
    }
}
