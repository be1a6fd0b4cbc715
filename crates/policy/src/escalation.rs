//! The messages for a mode above a ceiling.
//!
//! They are built from the refusal's data alone. So the caller's node can rebuild them for a peer's
//! refusal, and the caller reads the same whichever side refused.

use crate::words::list;
use crate::{Access, Code, Error, Guest, Limit, LinkRef, Mode, RuntimeMode, Source, Terms};

/// The links on either side of a refused request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Via<'a> {
    /// The one that the caller's own work came over.
    pub(crate) from: Option<&'a Guest>,
    /// The one that the request was to cross.
    pub(crate) to: Option<(&'a LinkRef, &'a Terms)>,
}

impl Via<'_> {
    /// Rebuilds the message of a refused start, naming these links.
    pub(crate) fn reword(self, error: Error) -> Error {
        match (error.code, error.requested.and_then(Mode::runtime)) {
            (Code::RuntimeModeEscalationDenied, Some(mode)) => {
                Error { link: error.link, ..of_start(mode, error.limits, self) }
            }
            _ => error,
        }
    }
}

/// A new thread was asked for in `requested`, above each of `limits`.
pub(crate) fn of_start(requested: RuntimeMode, limits: Vec<Limit>, via: Via<'_>) -> Error {
    let causes = causes(&limits, via);
    let task = match via.to.map(|(link, _)| format!("\"{}\"", link.label)) {
        Some(machine) if causes.contains(&machine) => "a task there".to_owned(),
        Some(machine) => format!("a task on {machine}"),
        None => "a task".to_owned(),
    };
    let message = format!("{causes}, so {task} cannot run in {requested}");
    let help = match (limits.as_slice(), via.to) {
        ([Limit { source: Source::LinkAccess, mode }], Some((link, terms)))
            if is_at(link.access, *mode) =>
        {
            format!(
                "leave runtimeMode out to stay within the link's access, or on {} run `envlink access {} {requested}`",
                link.label, terms.known_as
            )
        }
        ([Limit { source: Source::EnvironmentPolicy, .. }], _) => {
            let machine = via.to.map_or("this machine", |(link, _)| link.label.as_str());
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
    let causes = causes(&limits, Via::default());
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
    list(limits.iter().map(|limit| cause(*limit, via)), "and")
}

fn cause(Limit { source, mode }: Limit, via: Via<'_>) -> String {
    match (source, via.to.map(|(link, _)| link)) {
        (Source::LinkAccess, link) => {
            let from = via.from.filter(|guest| is_at(guest.grant.access, mode));
            let to = link.filter(|link| is_at(link.access, mode));
            let links = match (from.map(|guest| &guest.peer.label), to.map(|link| &link.label)) {
                (Some(from), Some(to)) => format!("the links from \"{from}\" and to \"{to}\" were"),
                (Some(from), None) => format!("the link from \"{from}\" was"),
                (None, Some(to)) => format!("the link to \"{to}\" was"),
                (None, None) => "the link that this work came over was".to_owned(),
            };
            format!("{links} approved with {mode} access")
        }
        (Source::ParentThread, _) => format!("the calling thread runs in {mode}"),
        (Source::ClientApproval, _) => format!("this client was started with {mode} access"),
        (Source::EnvironmentPolicy, Some(link)) => {
            format!("\"{}\" has max_runtime_mode set to {mode}", link.label)
        }
        (Source::EnvironmentPolicy, None) => {
            format!("this machine has max_runtime_mode set to {mode}")
        }
        (Source::ProjectDefault | Source::Provider | Source::Unknown, _) => {
            format!("the caller is limited to {mode}")
        }
    }
}

/// Whether a link's ceiling is that of the link with this access, and not of another on the path.
fn is_at(access: Access, ceiling: Mode) -> bool {
    access.mode().map(Mode::from) == Some(ceiling)
}
