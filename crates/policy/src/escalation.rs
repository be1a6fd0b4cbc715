//! The words for a mode above a ceiling.
//!
//! They are made from the refusal's data alone, so the caller's node can make them again for a
//! refusal that came from a peer, and the caller reads the same whichever side refused.

use crate::words::list;
use crate::{Code, Error, Limit, LinkRef, Mode, RuntimeMode, Source, Terms};

/// The link that a refused request was to cross.
pub(crate) type Via<'a> = Option<(&'a LinkRef, &'a Terms)>;

/// A new thread was asked for in `requested`, above each of `limits`.
pub(crate) fn of_start(requested: RuntimeMode, limits: Vec<Limit>, via: Via<'_>) -> Error {
    let causes = causes(&limits, via);
    let task = match via.map(|(link, _)| format!("\"{}\"", link.label)) {
        Some(machine) if causes.contains(&machine) => "a task there".to_owned(),
        Some(machine) => format!("a task on {machine}"),
        None => "a task".to_owned(),
    };
    let message = format!("{causes}, so {task} cannot run in {requested}");
    let help = match (limits.as_slice(), via) {
        ([Limit { source: Source::LinkAccess, mode }], Some((link, terms)))
            if is_own(link, *mode) =>
        {
            format!(
                "leave runtimeMode out to stay within the link's access, or on {} run `envlink access {} {requested}`",
                link.label, terms.known_as
            )
        }
        ([Limit { source: Source::EnvironmentPolicy, .. }], _) => {
            let machine = via.map_or("this machine", |(link, _)| link.label.as_str());
            format!(
                "leave runtimeMode out to stay within that, or raise max_runtime_mode in the config on {machine}"
            )
        }
        _ => "leave runtimeMode out to get the broadest mode that is allowed".to_owned(),
    };
    refusal(requested, limits, message).help(help)
}

/// A caller tried to `act` on a thread that runs in `target`, above each of `limits`.
pub(crate) fn of_reach(act: &str, target: RuntimeMode, limits: Vec<Limit>) -> Error {
    let causes = causes(&limits, None);
    let message = format!("cannot {act} a thread that runs in {target}, because {causes}");
    refusal(target, limits, message).help("ask your user to do it, or to narrow that thread")
}

/// A caller in plan mode tried something whose `consequence` is a change.
pub(crate) fn out_of_plan(consequence: &str) -> Error {
    let message = format!("the calling thread is in plan mode, so {consequence}");
    Error {
        requested: Some(Mode::Default),
        limits: vec![Limit { source: Source::ParentThread, mode: Mode::Plan }],
        ..Error::new(Code::InteractionModeEscalationDenied, message)
    }
}

fn refusal(requested: RuntimeMode, limits: Vec<Limit>, message: String) -> Error {
    let error = Error::new(Code::RuntimeModeEscalationDenied, message);
    Error { requested: Some(requested.into()), limits, ..error }
}

fn causes(limits: &[Limit], via: Via<'_>) -> String {
    list(limits.iter().map(|limit| cause(*limit, via.map(|(link, _)| link))), "and")
}

fn cause(Limit { source, mode }: Limit, link: Option<&LinkRef>) -> String {
    match (source, link) {
        (Source::LinkAccess, Some(link)) if is_own(link, mode) => {
            format!("the link to \"{}\" was approved with {mode} access", link.label)
        }
        (Source::LinkAccess, _) => {
            format!("the link that this work came over was approved with {mode} access")
        }
        (Source::ParentThread, _) => format!("the calling thread runs in {mode}"),
        (Source::ClientApproval, _) => format!("this client was started with {mode} access"),
        (Source::EnvironmentPolicy, Some(link)) => {
            format!("\"{}\" has max_runtime_mode set to {mode}", link.label)
        }
        (Source::EnvironmentPolicy, None) => {
            format!("this machine has max_runtime_mode set to {mode}")
        }
        (Source::ProjectDefault | Source::Provider, _) => format!("the caller is held to {mode}"),
    }
}

/// Whether a link's ceiling is that of `link`, and not of one earlier on the path.
fn is_own(link: &LinkRef, ceiling: Mode) -> bool {
    link.access.mode().map(Mode::from) == Some(ceiling)
}
