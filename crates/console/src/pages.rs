//! Routing from a path to its page, and the context that every page gets.

mod approvals;
mod audit;
mod changes;
mod closed;
mod composer;
mod frame;
pub(crate) mod grant;
mod home;
mod invite;
mod machine;
mod machines;
mod pairing;
mod patch;
mod question;
pub(crate) mod start;
mod thread;
mod thread_view;
mod threads;
mod transcript;
mod tree;
mod window;

use std::time::Duration;

use envlink_api::{Call, Link, LinkStatus, Overview};
use envlink_policy::text::one_line;
use envlink_policy::{Code, EnvironmentId, Error, Result, ThreadRef};
use futures::future::{BoxFuture, pending, select_all};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::closed::ClosedApprovals;
use self::frame::Section;
use self::thread::Tab;
use crate::fields::Fields;
use crate::invites::Invites;
use crate::{Clients, parts};

/// How long to wait for a machine before rendering the page without it.
const PEER_TIMEOUT: Duration = Duration::from_secs(4);
/// How soon such a machine is asked again. Meanwhile the page can show other updates.
const PEER_RETRY: Duration = Duration::from_secs(2);

/// The context of one render of a page.
pub(crate) struct PageContext<'a> {
    clients: &'a Clients,
    invites: &'a Invites,
    overview: &'a Overview,
    query: &'a Fields,
    closed: &'a ClosedApprovals,
    /// Each resolves when something on the page has changed that the overview does not cover.
    invalidations: Mutex<Vec<BoxFuture<'static, ()>>>,
}

struct Page {
    title: String,
    body: Markup,
}

impl<'a> PageContext<'a> {
    pub(crate) fn new(
        clients: &'a Clients,
        invites: &'a Invites,
        overview: &'a Overview,
        query: &'a Fields,
        closed: &'a ClosedApprovals,
    ) -> Self {
        Self { clients, invites, overview, query, closed, invalidations: Mutex::default() }
    }

    /// Renders the page at `path`, as the event for the browser.
    pub(crate) async fn render(&self, path: &str) -> Value {
        let steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty()));
        let section = Section::of(&steps);
        let page = self.page(&steps).await.unwrap_or_else(|error| Page {
            title: "Not available".into(),
            body: html! { header.page { h1 { "This cannot be shown" } } (parts::error(&error)) },
        });
        let (approvals, waiting) = (&self.overview.approvals, self.waiting());
        let count = if waiting == 0 { String::new() } else { format!("({waiting}) ") };
        let label = &self.overview.environment.label;
        json!({
            "title": format!("{count}{} · {label} · envlink", one_line(&page.title, 60)),
            "html": frame::around(self, section, page.body).into_string(),
            "approvals": Vec::from_iter(approvals.iter().map(approvals::notification)),
        })
    }

    /// Resolves when the rendered page is out of date.
    pub(crate) fn outdated(self) -> impl Future<Output = ()> + use<> {
        let mut invalidations = self.invalidations.into_inner();
        invalidations.push(Box::pin(pending()));
        async { drop(select_all(invalidations).await) }
    }

    async fn page(&self, steps: &[&str]) -> Result<Page> {
        let thread = |machine: &str, id: &str| {
            Result::<_>::Ok(ThreadRef { environment_id: machine.parse()?, thread_id: id.parse()? })
        };
        match *steps {
            [] => home::page(self).await,
            ["threads"] => threads::page(self).await,
            ["threads", "new"] if !self.may_start() => {
                Err(Error::denied("this device may not start tasks")
                    .help("add it again with `envlink device add --start`"))
            }
            ["threads", "new"] => start::page(self).await,
            ["threads", machine, id] => {
                thread::page(self, thread(machine, id)?, Tab::Transcript).await
            }
            ["threads", machine, id, "changes"] => {
                thread::page(self, thread(machine, id)?, Tab::Changes).await
            }
            ["tasks", id] => thread::of_task(self, id).await,
            ["machines"] => Ok(machines::page(self)),
            ["machines", "invite" | "link", ..] if !self.is_owner() => {
                Err(Error::denied("no device may pair machines")
                    .help("do it on the machine itself"))
            }
            ["machines", "invite"] => pairing::invite(self).await,
            ["machines", "invite", id] => invite::page(self, id),
            ["machines", "link"] => pairing::link(self).await,
            ["machines", id] => machine::page(self, &id.parse()?).await,
            ["audit"] => audit::page(self).await,
            _ => Err(Error::invalid("the console has no such page")),
        }
    }

    async fn call<C: Call>(&self, request: C) -> Result<C::Reply> {
        self.clients.plain.call(request).await
    }

    /// Calls a machine, unless it is known to be unreachable. Fails if it is too slow.
    async fn ask<T>(
        &self,
        machine: &EnvironmentId,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some(error) = self.link(machine).and_then(|link| link.last_error.clone()) {
            return Err(error);
        }
        if machine == self.here() {
            return call.await;
        }
        tokio::time::timeout(PEER_TIMEOUT, call).await.unwrap_or_else(|_| {
            // A slow machine keeps its link, so no event would announce that it has recovered.
            self.rerender_on(tokio::time::sleep(PEER_RETRY));
            let message = format!("\"{}\" did not answer in time", self.name(machine));
            Err(Error::new(Code::LinkUnreachable, message))
        })
    }

    fn rerender_on(&self, change: impl Future<Output = ()> + Send + 'static) {
        self.invalidations.lock().push(Box::pin(change));
    }

    /// How many approvals and questions wait for a person.
    fn waiting(&self) -> u64 {
        self.overview.approval_count + self.overview.questions.len() as u64
    }

    /// The node refuses the rest in any case. These two keep it off the page.
    fn is_owner(&self) -> bool {
        self.overview.device.is_none()
    }

    fn may_start(&self) -> bool {
        self.overview.device.as_ref().is_none_or(|device| device.may_start)
    }

    fn here(&self) -> &EnvironmentId {
        &self.overview.environment.environment_id
    }

    fn link(&self, machine: &EnvironmentId) -> Option<&Link> {
        self.overview.links.iter().find(|link| link.environment_id == *machine)
    }

    /// Whether that machine is this one or a linked one.
    fn can_call(&self, machine: &EnvironmentId) -> bool {
        machine == self.here() || self.link(machine).is_some()
    }

    /// This machine, and then those that it has a link to that has not ended.
    fn machines(&self) -> impl Iterator<Item = &EnvironmentId> {
        let lasts =
            |link: &&Link| matches!(link.status, LinkStatus::Reachable | LinkStatus::Unreachable);
        let linked = self.overview.links.iter().filter(lasts).map(|link| &link.environment_id);
        std::iter::once(self.here()).chain(linked)
    }

    /// This machine's name for another, or the beginning of its id.
    fn name(&self, machine: &EnvironmentId) -> String {
        let Overview { environment, links, grants, .. } = self.overview;
        let mut known = std::iter::once((&environment.environment_id, &environment.label))
            .chain(links.iter().map(|link| (&link.environment_id, &link.label)))
            .chain(grants.iter().map(|grant| (&grant.environment_id, &grant.label)));
        known
            .find(|(id, _)| *id == machine)
            .map_or(machine.short(), |(_, label)| label.as_str())
            .into()
    }
}
