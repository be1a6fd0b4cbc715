//! `doctor`: a machine examines itself, and tells each caller as much as is that caller's to know.
//!
//! It changes nothing. Whatever is not in order comes with a stable code and with its fix.

mod files;
mod network;
mod providers;
mod sandbox;

use envlink_api::{Diagnose, Diagnosis, Environment, Finding, Warning};
use envlink_engine::auth::Credentials;
use envlink_engine::queries::machine;
use envlink_engine::{projects, received};
use envlink_platform::Home;
use envlink_policy::{Actor, Result};
use envlink_store::Project;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::calls::projects::folder_problem;
use crate::calls::routing;
use crate::config::Config;
use crate::node::Node;

pub(crate) async fn diagnose(
    node: &Node,
    who: &Credentials,
    mut request: Diagnose,
) -> Result<Diagnosis> {
    match routing::remote(node, who, request.environment.take()).await? {
        Some(remote) => {
            remote.call_slow(request, providers::PATIENCE).await.map(received::diagnosis)
        }
        None => examine(node, who).await.map(diagnosis),
    }
}

/// What can be told of a home whose node is not running.
pub fn examine_stopped(home: &Home) -> Diagnosis {
    let config = Config::load(home);
    let mut findings = vec![files::config(home, config.as_ref(), None)];
    findings.extend([files::key(home, None), files::store(home)]);
    // Without the config, the address and the providers would be guesses.
    findings.extend(config.iter().map(|config| network::free_address(config.listen.0)));
    findings.push(git());
    findings.extend(config.iter().flat_map(|config| providers::installed(config, home)));
    diagnosis(findings)
}

async fn examine(node: &Node, who: &Credentials) -> Result<Vec<Finding>> {
    let stored = node.read_as(who, |txn, caller| {
        let grants = machine::links(txn, caller)?.grants;
        Ok((
            caller.actor.clone(),
            machine::environment(txn),
            projects::visible(txn, caller)?,
            grants,
        ))
    });
    let (actor, environment, projects, grants) = stored.await?;
    let mut findings = identity(node, &actor, environment);
    let is_owner = matches!(actor, Actor::Owner);

    let on_disk = blocking(node, move |node| {
        let home = &node.home;
        let mut findings = Vec::new();
        if is_owner {
            findings.extend([
                files::config(home, Config::load(home).as_ref(), Some(&node.config())),
                files::key(home, Some(node.id())),
                files::store(home),
                network::listener(node),
            ]);
            findings.extend(network::relay(node));
            findings.extend(network::console(node));
            findings.extend(crate::notify::health(node));
        }
        findings.push(git());
        findings
    });
    let links = async { if is_owner { network::links(node).await } else { Ok(Vec::new()) } };
    let registered = projects.iter().filter(|project| !project.name.is_scratch());
    let projects =
        futures::future::join_all(registered.map(|project| folder(node, project, is_owner)));
    let sandbox = sandbox::examine(node, &actor, &grants).await;
    let providers = finished(node.pool.spawn(providers::all(node.clone(), actor)));
    let (on_disk, links, projects, providers) = tokio::join!(on_disk, links, projects, providers);
    findings.extend([on_disk, links?, projects, providers, sandbox].concat());
    Ok(findings)
}

async fn blocking(
    node: &Node,
    look: impl FnOnce(&Node) -> Vec<Finding> + Send + 'static,
) -> Vec<Finding> {
    let node = node.clone();
    finished(tokio::task::spawn_blocking(move || look(&node))).await
}

async fn finished(checks: JoinHandle<Vec<Finding>>) -> Vec<Finding> {
    AbortOnDropHandle::new(checks).await.unwrap_or_else(|cause| {
        let message = format!("some checks did not finish: {cause}");
        vec![Finding::problem("node", "check_failed", message, "read the node's log")]
    })
}

/// The node, and the grant of a caller that has one.
fn identity(
    node: &Node,
    actor: &Actor,
    Environment { label, version, platform, .. }: Environment,
) -> Vec<Finding> {
    let ceiling = node.host().max_runtime_mode.map(|mode| format!(", and allows at most {mode}"));
    let running = format!("\"{label}\" runs envlink {version} on {platform}");
    let grant = actor
        .guest()
        .map(|guest| Finding::ok("grant", format!("\"{}\" has {}", guest.peer.label, guest.grant)));
    [Finding::ok("node", running + &ceiling.unwrap_or_default())].into_iter().chain(grant).collect()
}

async fn folder(node: &Node, project: &Project, is_owner: bool) -> Finding {
    let folder = if is_owner { project.folder.to_string_lossy() } else { "its folder".into() };
    let finding = match folder_problem(node, project).await {
        None => Finding::ok("project", format!("{folder} is there")),
        Some((problem, Warning { code, help, .. })) => Finding::problem(
            "project",
            &code,
            format!("{folder} {problem}"),
            help.unwrap_or_default(),
        ),
    };
    finding.about(&project.name)
}

fn git() -> Finding {
    let (major, minor) = envlink_worktree::GIT_TO_APPLY;
    let help = format!("install git {major}.{minor} or later, where the node's PATH finds it");
    match envlink_worktree::git_version() {
        Some(version) if version >= (major, minor) => {
            Finding::ok("git", format!("version {}.{}", version.0, version.1))
        }
        Some((major, minor)) => {
            let message = format!("version {major}.{minor} is too old for `envlink apply`");
            Finding::warning("git", "git_too_old", message, help)
        }
        None => {
            let message = "it is not installed, so tasks cannot send or receive code".to_owned();
            Finding::warning("git", "git_missing", message, help)
        }
    }
}

fn diagnosis(findings: Vec<Finding>) -> Diagnosis {
    Diagnosis { version: env!("CARGO_PKG_VERSION").to_owned(), findings }
}
