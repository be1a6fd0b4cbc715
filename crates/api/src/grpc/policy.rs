//! The policy's types on the wire.

use std::num::NonZeroU32;
use std::time::Duration;

use envlink_policy::{
    Access, Answerer, Asked, Ceiling, Ceilings, Claims, Code, Description, Error, Grant,
    GrantChange, InteractionMode, Limit, LinkRef, Load, Mode, Modes, PeerRef, Result, RuntimeMode,
    Sandbox, Sight, Source, Terms, ThreadRef,
};
use envlink_proto::v1;
use envlink_proto::v1::grant_change::{Life, MaxRunning, Ports};

use crate::Wire;

enums! {
    RuntimeMode { ApprovalRequired, AutoAcceptEdits, Auto, FullAccess }
    InteractionMode { Plan, Default }
    Mode { ApprovalRequired, AutoAcceptEdits, Auto, FullAccess, Plan, Default }
    Access { ReadOnly, ApprovalRequired, AutoAcceptEdits, Auto, FullAccess }
    Source { LinkAccess, ParentThread, ClientApproval, EnvironmentPolicy, ProjectDefault, Provider } | Unknown
    Answerer { Here, Caller }
    Sight { Own, All }
}

fields! {
    Modes = v1::Modes { runtime, interaction }
    Asked = v1::Asked { runtime, interaction }
    Ceiling = v1::Ceiling { source, mode }
    Limit = v1::Limit { source, mode }
    Claims = v1::Claims { ceilings, interaction, thread_id, depth, path, ancestors, root, sandboxed }
    Sandbox = v1::Sandbox { allow_hosts, allow_read, memory_mib, gpu }
    Terms = v1::Terms { grant, max_runtime_mode, known_as, knows_sandboxes }
    Description = v1::Description { system, architecture, processors, memory_mib, gpus, tags, projects, providers }
    Load = v1::Load { running, queued, max_running, callers_runs, draining, leaving }
    PeerRef = v1::PeerRef { environment_id, label }
    LinkRef = v1::LinkRef { environment_id, label, access }
    ThreadRef = v1::ThreadRef { environment_id, thread_id }
    Error = v1::Error { code, message, help, retryable, requested, limits, link, stderr, resets_at }
    GrantChange = v1::GrantChange {
        access, projects, providers, approvals, see, max_running, expires_in, onward, worktree_only,
        new_repos, allow_ports, allow_commands, sandbox, allow_hosts, allow_read, memory_mib, gpu,
    }
}

/// Written out because an absent selection must be an error here, and not "all".
impl Wire<v1::Grant> for Grant {
    fn encode(self) -> v1::Grant {
        v1::Grant {
            access: self.access.encode(),
            projects: Some(self.projects.encode()),
            providers: Some(self.providers.encode()),
            approvals: self.approvals.encode(),
            see: self.see.encode(),
            max_running: self.max_running.encode(),
            expires_at: self.expires_at.encode(),
            onward: self.onward,
            worktree_only: self.worktree_only,
            new_repos: self.new_repos,
            allow_ports: self.allow_ports.encode(),
            allow_commands: self.allow_commands.encode(),
            sandbox: self.sandbox.encode(),
        }
    }

    fn decode(wire: v1::Grant) -> Result<Self> {
        let absent = || super::wire::malformed("selection");
        Ok(Self {
            access: Wire::decode(wire.access)?,
            projects: Wire::decode(wire.projects.ok_or_else(absent)?)?,
            providers: Wire::decode(wire.providers.ok_or_else(absent)?)?,
            approvals: Wire::decode(wire.approvals)?,
            see: Wire::decode(wire.see)?,
            max_running: Wire::decode(wire.max_running)?,
            expires_at: Wire::decode(wire.expires_at)?,
            onward: wire.onward,
            worktree_only: wire.worktree_only,
            new_repos: wire.new_repos,
            allow_ports: Wire::decode(wire.allow_ports)?,
            allow_commands: Wire::decode(wire.allow_commands)?,
            sandbox: Wire::decode(wire.sandbox)?,
        })
    }
}
required!(Grant = v1::Grant);

impl<T: Wire<String>> Wire<v1::Selection> for Option<Vec<T>> {
    fn encode(self) -> v1::Selection {
        v1::Selection { all: self.is_none(), names: self.unwrap_or_default().encode() }
    }

    fn decode(wire: v1::Selection) -> Result<Self> {
        (!wire.all).then(|| Wire::decode(wire.names)).transpose()
    }
}

impl Wire<Ports> for Vec<u16> {
    fn encode(self) -> Ports {
        Ports { values: self.encode() }
    }

    fn decode(wire: Ports) -> Result<Self> {
        Wire::decode(wire.values)
    }
}

impl<T: Wire<String>> Wire<v1::Texts> for Vec<T> {
    fn encode(self) -> v1::Texts {
        v1::Texts { values: self.into_iter().map(T::encode).collect() }
    }

    fn decode(wire: v1::Texts) -> Result<Self> {
        wire.values.into_iter().map(T::decode).collect()
    }
}

impl Wire<MaxRunning> for Option<NonZeroU32> {
    fn encode(self) -> MaxRunning {
        MaxRunning { value: self.encode() }
    }

    fn decode(wire: MaxRunning) -> Result<Self> {
        Wire::decode(wire.value)
    }
}

impl Wire<Life> for Option<Duration> {
    fn encode(self) -> Life {
        Life { value: self.encode() }
    }

    fn decode(wire: Life) -> Result<Self> {
        Wire::decode(wire.value)
    }
}

impl Wire<Vec<v1::Ceiling>> for Ceilings {
    fn encode(self) -> Vec<v1::Ceiling> {
        Vec::from(self).encode()
    }

    fn decode(wire: Vec<v1::Ceiling>) -> Result<Self> {
        let ceilings = Vec::<Ceiling>::decode(wire)?;
        // These are enforced, and an unknown source may restrict more than the mode.
        match ceilings.iter().any(|ceiling| ceiling.source == Source::Unknown) {
            true => Err(super::wire::malformed("Source")),
            false => Ok(ceilings.into()),
        }
    }
}

impl Wire<String> for Code {
    fn encode(self) -> String {
        self.to_string()
    }

    fn decode(wire: String) -> Result<Self> {
        Ok(wire.parse().unwrap_or(Self::OrchestrationError))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_or_unknown_value_is_never_a_permission() {
        for value in [0, 99, -1] {
            assert!(RuntimeMode::decode(value).is_err());
            assert!(Access::decode(value).is_err());
            assert!(InteractionMode::decode(value).is_err());
            let ceiling = v1::Ceiling { source: value, mode: RuntimeMode::Auto.encode() };
            assert!(Ceilings::decode(vec![ceiling]).is_err());
        }
        let grant: v1::Grant = Grant::new(Access::Auto).encode();
        assert!(Grant::decode(v1::Grant { projects: None, ..grant.clone() }).is_err());
        let nothing = v1::Grant { projects: Some(v1::Selection::default()), ..grant };
        assert_eq!(Grant::decode(nothing).unwrap().projects, Some(vec![]));
    }
}
