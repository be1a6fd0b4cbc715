//! Which page an address leads to, and what every page has to work with.

mod approvals;
mod audit;
mod changes;
mod frame;
pub(crate) mod grant;
mod home;
mod invite;
mod machine;
mod machines;
mod pairing;
pub(crate) mod start;
mod thread;
mod threads;
mod transcript;
mod tree;
mod work;

use std::time::Duration;

use envlink_api::{Call, Link, LinkStatus, Overview};
use envlink_policy::text::one_line;
use envlink_policy::{Code, EnvironmentId, Error, Result, ThreadRef};
use futures::future::{BoxFuture, pending, select_all};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::frame::Section;
use self::thread::Tab;
use crate::fields::Fields;
use crate::invites::Invites;
use crate::{Clients, Site, parts};

/// How long a machine gets before a page is drawn without it.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long until such a machine is asked again. Meanwhile the page is free to take other news.
const RESPITE: Duration = Duration::from_secs(2);

/// One drawing of a page.
pub(crate) struct Visit<'a> {
    clients: &'a Clients,
    invites: &'a Invites,
    overview: &'a Overview,
    query: &'a Fields,
    /// Each resolves when something on the page has changed that the overview does not cover.
    bells: Mutex<Vec<BoxFuture<'static, ()>>>,
}

struct Page {
    title: String,
    body: Markup,
}

impl<'a> Visit<'a> {
    pub(crate) fn new(site: &'a Site, overview: &'a Overview, query: &'a Fields) -> Self {
        let Site { clients, invites, .. } = site;
        Self { clients, invites, overview, query, bells: Mutex::default() }
    }

    /// The page at `path`, as the browser is told it.
    pub(crate) async fn draw(&self, path: &str) -> Value {
        let steps = Vec::from_iter(path.split('/').filter(|step| !step.is_empty()));
        let section = Section::of(&steps);
        let page = self.page(&steps).await.unwrap_or_else(|error| Page {
            title: "Not available".into(),
            body: html! { header.page { h1 { "This cannot be shown" } } (parts::error(&error)) },
        });
        let Overview { approvals, approval_count: waiting, .. } = self.overview;
        let count = if *waiting == 0 { String::new() } else { format!("({waiting}) ") };
        let label = &self.overview.environment.label;
        json!({
            "title": format!("{count}{} · {label} · envlink", one_line(&page.title, 60)),
            "html": frame::around(self.overview, section, page.body).into_string(),
            "approvals": Vec::from_iter(approvals.iter().map(approvals::notification)),
        })
    }

    /// Resolves when the page that was drawn is no longer true.
    pub(crate) fn outdated(self) -> impl Future<Output = ()> + use<> {
        let mut bells = self.bells.into_inner();
        bells.push(Box::pin(pending()));
        async { drop(select_all(bells).await) }
    }

    async fn page(&self, steps: &[&str]) -> Result<Page> {
        let thread = |machine: &str, id: &str| {
            Result::<_>::Ok(ThreadRef { environment_id: machine.parse()?, thread_id: id.parse()? })
        };
        match *steps {
            [] => home::page(self).await,
            ["threads"] => threads::page(self).await,
            ["threads", "new"] => start::page(self).await,
            ["threads", machine, id] => {
                thread::page(self, thread(machine, id)?, Tab::Transcript).await
            }
            ["threads", machine, id, "changes"] => {
                thread::page(self, thread(machine, id)?, Tab::Changes).await
            }
            ["tasks", id] => thread::of_task(self, id).await,
            ["machines"] => Ok(machines::page(self.overview)),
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

    /// The answer of a machine, unless it is known to be out of reach or keeps the page waiting.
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
        tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(|_| {
            // A machine that is only slow has not lost its link, so nothing else would say that it is back.
            self.redraw_on(tokio::time::sleep(RESPITE));
            let message = format!("\"{}\" did not answer in time", self.name(machine));
            Err(Error::new(Code::LinkUnreachable, message))
        })
    }

    fn redraw_on(&self, change: impl Future<Output = ()> + Send + 'static) {
        self.bells.lock().push(Box::pin(change));
    }

    fn here(&self) -> &EnvironmentId {
        &self.overview.environment.environment_id
    }

    fn link(&self, machine: &EnvironmentId) -> Option<&Link> {
        self.overview.links.iter().find(|link| link.environment_id == *machine)
    }

    /// Whether this machine can ask that one anything, now or later.
    fn knows_way_to(&self, machine: &EnvironmentId) -> bool {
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
