//! Each provider: whether it is installed, whether it starts, and which modes it offers.

use std::sync::Arc;
use std::time::Duration;

use envlink_api::Finding;
use envlink_engine::providers::not_installed;
use envlink_platform::Home;
use envlink_policy::text::one_line;
use envlink_policy::{Actor, Asked, Code, Error, Offer, words};
use envlink_providers::{AgentInfo, LoginState, Provider};
use tokio::sync::Semaphore;

use crate::config::Config;
use crate::node::Node;

const CHECK: &str = "provider";
/// An agent takes a core and hundreds of megabytes to start, and a crowd of them would time out.
const AT_ONCE: usize = 2;
/// How long a peer gets to try its agents: enough for all five to hang.
pub(super) const PATIENCE: Duration = Duration::from_mins(2);

pub(super) async fn all(node: Node, actor: Actor) -> Vec<Finding> {
    let catalog = node.catalog();
    let seen = || catalog.iter().filter(|provider| actor.sees_provider(provider.id()));
    let turns = Semaphore::new(AT_ONCE);
    let findings = seen().map(|provider| in_turn(&node, &actor, provider, &turns));
    let mut findings = futures::future::join_all(findings).await;
    findings.extend(no_agent(seen()));
    findings
}

/// For a node that is not running, whose environment is not this one, so that a probe would say little.
pub(super) fn installed(config: &Config, home: &Home) -> Vec<Finding> {
    let Ok(catalog) = config.catalog(home) else { return Vec::new() };
    let findings = catalog.iter().map(|provider| {
        let finding = match provider.check_available() {
            Ok(()) => offers("is installed", &provider.offer(false)),
            Err(error) => absent(config, provider, error),
        };
        finding.about(provider.id())
    });
    findings.chain(no_agent(catalog.iter())).collect()
}

async fn in_turn(
    node: &Node,
    actor: &Actor,
    provider: &Arc<Provider>,
    turns: &Semaphore,
) -> Finding {
    let _turn = turns.acquire().await;
    let finding = match provider.check_available() {
        Ok(()) => examine(node, actor, provider).await,
        Err(error) => absent(&node.config(), provider, not_installed(actor, provider.id(), error)),
    };
    finding.about(provider.id())
}

async fn examine(node: &Node, actor: &Actor, provider: &Arc<Provider>) -> Finding {
    // A probe would start it outside the sandbox.
    if actor.needs_sandbox() {
        return offers("is installed", &provider.offer_in_sandbox());
    }
    let mut offer = provider.offer(actor.guest().is_some());
    // Whoever may start nothing gets nothing started.
    if actor.may_write().is_err() {
        return offers("is installed", &offer);
    }
    if let Err(error) = actor.resolve(&node.host(), Asked::default(), None, &offer) {
        let help = [provider.caveats(), error.help.into_iter().collect()].concat().join("; ");
        return Finding::warning(CHECK, error.code.as_str(), error.message, help);
    }
    let whole = offer.clone();
    offer.runtime_modes.retain(|mode| {
        let asked = Asked { runtime: Some(*mode), interaction: None };
        actor.resolve(&node.host(), asked, None, &whole).is_ok()
    });
    match provider.probe(&node.processes, actor.guest().is_some()).await {
        Ok(about) => started(provider, about, &offer),
        Err(error) => failed_probe(error),
    }
}

fn started(provider: &Provider, AgentInfo { version, login }: AgentInfo, offer: &Offer) -> Finding {
    let Finding { mut message, .. } = offers("starts", offer);
    if let Some(version) = &version {
        message += &format!("; its version is {version}");
    }
    match login {
        Some(LoginState::LoggedOut) => {
            let help = format!("on its machine, {}", provider.how_to_log_in());
            return Finding::warning(
                CHECK,
                Code::ProviderAuth.as_str(),
                message + "; it is not logged in",
                help,
            );
        }
        Some(LoginState::LoggedIn(how)) => message += &format!("; it is logged in by {how}"),
        None if provider.id().is_shell() => {}
        None => message += "; it does not tell whether it is logged in",
    }
    match version.and_then(|version| provider.tested_instead_of(&version)) {
        Some(tested) => {
            let help = format!("envlink was tested with {tested}; if it misbehaves, install that");
            Finding::warning(CHECK, "provider_untested", message, help)
        }
        None => Finding::ok(CHECK, message),
    }
}

fn offers(state: &str, offer: &Offer) -> Finding {
    let modes = offer.runtime_modes.iter().map(|mode| mode.as_str());
    let modes = words::list(modes.chain(offer.plan.then_some("plan")), "and");
    Finding::ok(CHECK, format!("it {state}, and offers {modes}"))
}

fn failed_probe(mut error: Error) -> Finding {
    if let Some(last) = error.stderr.as_deref().and_then(|stderr| stderr.trim_end().lines().last())
    {
        error.message += &format!(" (last line of stderr: {})", one_line(last, 300));
    }
    error.help.get_or_insert_with(|| "run it in a terminal to see why, or install it again".into());
    Finding::failed(CHECK, error.code.as_str(), error)
}

/// Nobody has all five agents. One is missed only if the config names it, or half of it is there.
fn absent(config: &Config, provider: &Provider, error: Error) -> Finding {
    let id = provider.id();
    let is_named =
        config.providers.contains_key(id) || config.default_provider.as_ref() == Some(id);
    let (code, help) = (error.code.as_str(), error.help.unwrap_or_default());
    if is_named {
        Finding::problem(CHECK, code, error.message, help)
    } else if provider.lacks_only_its_adapter() {
        Finding::warning(CHECK, code, "it is installed, and its ACP adapter is not".into(), help)
    } else {
        Finding { help: Some(help), ..Finding::ok(CHECK, "it is not installed") }
    }
}

fn no_agent<'a>(providers: impl Iterator<Item = &'a Arc<Provider>>) -> Option<Finding> {
    let agents: Vec<_> = providers.filter(|provider| !provider.id().is_shell()).collect();
    let is_bare = !agents.is_empty() && agents.iter().all(|agent| agent.check_available().is_err());
    is_bare.then(|| {
        let message = "no coding agent is installed, so only commands can be run".to_owned();
        let help = "install one as shown above; if one is there, run `envlink service install` \
                    from a shell that finds it";
        Finding::warning(CHECK, Code::ProviderUnavailable.as_str(), message, help)
    })
}
