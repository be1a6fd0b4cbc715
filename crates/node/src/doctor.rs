//! `doctor`: a machine examines itself, and tells each caller as much as is that caller's to know.
//!
//! It changes nothing. Whatever is not in order comes with a stable code and with its fix.

mod files;
mod network;
mod providers;

use envlink_api::{Diagnose, Diagnosis, Finding, Warning};
use envlink_platform::Home;
use envlink_policy::text::one_line;
use envlink_policy::{Actor, Result};
use envlink_store::Project;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::credentials::Credentials;
use crate::links::Remote;
use crate::lookup::{self, Route};
use crate::node::Node;
use crate::step::Step;
use crate::{Config, VERSION, owner, threads};

/// A peer's answer is as long as it likes. These bound what is shown of it.
const PEER_FINDINGS: usize = 1_000;
const PEER_TEXT: usize = 2_000;

pub(crate) async fn diagnose(
    node: &Node,
    who: &Credentials,
    request: Diagnose,
) -> Result<Diagnosis> {
    let remote = node.act(who, move |step, asker| {
        match lookup::route(step, &asker.actor, request.environment.as_deref())? {
            Route::Here => Ok(None),
            Route::Link(link) => Remote::to_read(step, &asker.actor, *link).map(Some),
        }
    });
    match remote.await? {
        Some(remote) => {
            remote.call(Diagnose { environment: None }, providers::PATIENCE).await.map(received)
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
    let (actor, mut findings, projects) = node
        .ask(who, |step, asker| {
            let actor = asker.actor.clone();
            let (findings, projects) =
                (issuer_info(step, &actor), owner::projects::seen(step, &actor)?);
            Ok((actor, findings, projects))
        })
        .await?;
    let is_owner = matches!(actor, Actor::Owner);

    let on_disk = blocking(node, move |node| {
        let home = &node.home;
        let mut findings = Vec::new();
        if is_owner {
            findings.extend([
                files::config(home, Config::load(home).as_ref(), Some(&node.config)),
                files::key(home, Some(&node.host.environment_id)),
                files::store(home),
                network::listener(node),
            ]);
            findings.extend(network::relay(node));
        }
        findings.push(git());
        findings
    });
    let links = async { if is_owner { network::links(node).await } else { Ok(Vec::new()) } };
    let projects = blocking(node, move |_| {
        let registered = projects.iter().filter(|project| !project.name.is_scratch());
        registered.map(|project| folder(project, is_owner)).collect()
    });
    let providers = finished(node.workers.pool.spawn(providers::all(node.clone(), actor)));
    let (on_disk, links, projects, providers) = tokio::join!(on_disk, links, projects, providers);
    findings.extend([on_disk, links?, projects, providers].concat());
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
fn issuer_info(step: &Step<'_>, actor: &Actor) -> Vec<Finding> {
    let (host, platform) = (&step.node.host, threads::offer::environment(step).platform);
    let ceiling = host.max_runtime_mode.map(|mode| format!(", and allows at most {mode}"));
    let running = format!("\"{}\" runs envlink {VERSION} on {platform}", host.label);
    let grant = actor
        .guest()
        .map(|guest| Finding::ok("grant", format!("\"{}\" has {}", guest.peer.label, guest.grant)));
    [Finding::ok("node", running + &ceiling.unwrap_or_default())].into_iter().chain(grant).collect()
}

fn folder(project: &Project, is_owner: bool) -> Finding {
    let folder = if is_owner { project.folder.to_string_lossy() } else { "its folder".into() };
    let finding = match owner::projects::missing_folder(project) {
        None => Finding::ok("project", format!("{folder} is there")),
        Some(Warning { code, help, .. }) => Finding::problem(
            "project",
            &code,
            format!("{folder} is gone"),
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
            let message = "it is not installed, so no code can travel with a task".to_owned();
            Finding::warning("git", "git_missing", message, help)
        }
    }
}

fn diagnosis(findings: Vec<Finding>) -> Diagnosis {
    Diagnosis { version: VERSION.to_owned(), findings }
}

/// A peer's verdicts are kept. Its text is only text.
fn received(diagnosis: Diagnosis) -> Diagnosis {
    let (name, text) =
        (|name: String| one_line(&name, 64), |text: String| one_line(&text, PEER_TEXT));
    let findings = diagnosis.findings.into_iter().take(PEER_FINDINGS).map(|finding| Finding {
        check: name(finding.check),
        subject: finding.subject.map(name),
        verdict: finding.verdict,
        code: finding.code.map(name),
        message: text(finding.message),
        help: finding.help.map(text),
    });
    Diagnosis { version: name(diagnosis.version), findings: findings.collect() }
}
