//! Whether a real sandbox starts, and which agents can work in one.

use std::collections::BTreeSet;

use envlink_api::{Finding, GrantStatus, PeerGrant};
use envlink_policy::{Actor, Code, Error, Sandbox, words};
use envlink_providers::toolchain_paths;

use crate::node::Node;

const CHECK: &str = "sandbox";

/// Each sandbox that is granted has to start. That there can be none is no fault on a machine that grants none.
pub(super) async fn examine(node: &Node, actor: &Actor, grants: &[PeerGrant]) -> Vec<Finding> {
    let own = actor.guest().map(|guest| (&guest.peer.label, &guest.grant));
    let active = grants
        .iter()
        .filter(|own| own.status == GrantStatus::Active)
        .map(|own| (&own.label, &own.grant));
    let mut findings = Vec::new();
    for (label, grant) in own.into_iter().chain(active) {
        if let Some(sandbox) = &grant.sandbox {
            let failed = |error: Error| Finding::failed(CHECK, error.code.as_str(), error);
            findings.push(trial(node, sandbox).await.unwrap_or_else(failed).about(label));
        }
    }
    if findings.is_empty() {
        let absent = |Error { message, help, .. }| Finding { help, ..Finding::ok(CHECK, message) };
        return match actor {
            Actor::Owner => {
                vec![trial(node, &node.config().sandbox.0).await.unwrap_or_else(absent)]
            }
            _ => Vec::new(),
        };
    }
    let catalog = node.catalog();
    let owners = catalog.iter().filter(|_| matches!(actor, Actor::Owner));
    let paths = BTreeSet::from_iter(owners.flat_map(|provider| toolchain_paths(provider)));
    if !paths.is_empty() {
        let paths = words::list(paths.iter().map(|path| path.display()), "and");
        findings.push(Finding::ok(CHECK, format!("for your toolchains, it can read {paths}")));
    }
    for provider in node
        .catalog()
        .iter()
        .filter(|own| actor.sees_provider(own.id()) && own.check_available().is_ok())
    {
        if let Err(Error { message, help, .. }) = provider.model_services() {
            let code = Code::ProviderAuth.as_str();
            findings.push(
                Finding::warning(CHECK, code, message, help.unwrap_or_default())
                    .about(provider.id()),
            );
        }
    }
    findings
}

async fn trial(node: &Node, options: &Sandbox) -> Result<Finding, Error> {
    node.processes.try_sandbox(options, &node.home).await.map(|()| Finding::ok(CHECK, "it starts"))
}
