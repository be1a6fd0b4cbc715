//! The permission table, caller by action, made by asking the policy.
//!
//! The manual holds a copy, so a change of policy shows as a change of that table.

use envlink_policy::RuntimeMode::*;
use envlink_policy::*;

use crate::fixtures::*;

struct Row {
    name: &'static str,
    actor: Actor,
    target: ThreadFacts,
    has_task: bool,
    is_ancestor: bool,
}

fn row(name: &'static str, actor: Actor, target: ThreadFacts) -> Row {
    Row { name, actor, target, has_task: false, is_ancestor: false }
}

fn rows() -> Vec<Row> {
    let here = |id: &str| {
        Some(ThreadRef {
            environment_id: host(None).environment_id,
            thread_id: id.parse().unwrap(),
        })
    };
    let (broad, narrow) = (facts("target", FullAccess), facts("target", ApprovalRequired));
    let me = || thread(facts("me", Auto));

    let mut child = broad.clone();
    child.lineage.delegated_from = here("me");
    let mut offspring = facts("me", Auto);
    offspring.lineage.delegated_from = here("target");
    let mut planner = facts("me", Auto);
    planner.modes.interaction = InteractionMode::Plan;
    let elsewhere = ThreadFacts { place: place("other"), ..narrow.clone() };
    let idle = Actor::Thread { thread: Box::new(facts("me", Auto)), live: false, origin: None };

    let grant = Grant::new(Access::Auto);
    let link = |grant| Actor::Link { guest: guest(grant), claims: Claims::default() };
    let mut guests = narrow.clone();
    guests.lineage.link_origin = Some(guest(grant.clone()).peer.environment_id);
    let visitor = Actor::Thread {
        thread: Box::new(ThreadFacts { id: "me".parse().unwrap(), ..guests.clone() }),
        live: true,
        origin: Some(guest(grant.clone())),
    };
    let with = |change: fn(&mut Grant)| {
        let mut grant = grant.clone();
        change(&mut grant);
        link(grant)
    };

    let device = |may_start| Actor::Device { name: "phone".parse().unwrap(), may_start };
    let command = ThreadFacts { provider: ProviderId::shell(), ..broad.clone() };

    vec![
        row("Owner, any thread", Actor::Owner, broad.clone()),
        row("Device, an agent's thread", device(false), broad.clone()),
        row("Device, a command's thread", device(false), command.clone()),
        row(
            "Device added with `--start`, any thread",
            device(true),
            ThreadFacts { provider: command.provider, ..broad.clone() },
        ),
        row("Thread, a narrower thread", me(), narrow.clone()),
        row("Thread, a broader thread", me(), broad.clone()),
        row("Thread below `full-access`, a thread in another project", me(), elsewhere),
        row("Thread in plan mode, a thread that is not", thread(planner), narrow.clone()),
        row("Thread with no run under way, a narrower thread", idle, narrow.clone()),
        Row { has_task: true, is_ancestor: true, ..row("Thread, its broader child", me(), child) },
        Row { is_ancestor: true, ..row("Thread, its broader grandchild", me(), broad.clone()) },
        row("Thread, its broader parent", thread(offspring), broad.clone()),
        row("Client, a narrower thread", client(Access::Auto), narrow.clone()),
        row("Client, a broader thread", client(Access::Auto), broad),
        row("`read-only` client, any thread", client(Access::ReadOnly), narrow.clone()),
        row("Link, a thread it started", link(grant.clone()), guests.clone()),
        row(
            "The same with `--approvals caller`",
            with(|g| g.approvals = Answerer::Caller),
            guests.clone(),
        ),
        row(
            "The same with `read-only` access",
            with(|g| g.access = Access::ReadOnly),
            guests.clone(),
        ),
        row("The same in a project no longer granted", with(|g| g.projects = Some(vec![])), guests),
        row("Link, a thread it did not start", link(grant.clone()), narrow.clone()),
        row("The same with `--see all`", with(|g| g.see = Sight::All), narrow.clone()),
        row("Thread that a link started, a thread of the owner's", visitor, narrow),
    ]
}

fn cell(verdict: Result<&'static str>) -> &'static str {
    verdict
        .unwrap_or_else(|error| if error.code == Code::ThreadNotFound { "not found" } else { "no" })
}

/// What is left if the caller is in a sandbox, or its link has one, and only its own work is in it too.
fn from_sandbox(actor: &Actor, target: &ThreadFacts, has_task: bool, is_ancestor: bool) -> String {
    let (mut actor, mut target) = (actor.clone(), target.clone());
    match &mut actor {
        Actor::Owner | Actor::Device { .. } | Actor::Client { .. } => return "n/a".into(),
        Actor::Link { guest, .. } => {
            guest.grant.sandbox = Some(Sandbox::default());
            target.sandboxed = target.lineage.link_origin.is_some();
        }
        Actor::Thread { thread, .. } => {
            (thread.sandboxed, target.sandboxed) = (true, is_ancestor);
            target.lineage.root = thread.lineage.root.clone();
        }
    }
    let reach = Reach { actor: &actor, host: &host(None), target: &target, has_task, is_ancestor };
    let send = reach
        .send(true)
        .ok()
        .map(|passage| if matches!(passage, SendAs::Report) { "report" } else { "send" });
    let configure = reach.configure(&offer(RuntimeMode::ALL)).ok().map(|_| "configure");
    let left = [
        reach.read().ok().map(|()| "read"),
        send,
        configure,
        reach.stop().ok().map(|_| "stop"),
        reach.answer().ok().map(|_| "answer"),
    ];
    Some(Vec::from_iter(left.into_iter().flatten()).join(", "))
        .filter(|all| !all.is_empty())
        .unwrap_or("nothing".into())
}

#[test]
fn the_manual_holds_the_permission_table() {
    let mut table = String::from(
        "| Caller, target | Read | Send | Configure | Stop | Answer approvals | Start a task | Pair, change access, set modes | Still, from a sandbox |\n|---|---|---|---|---|---|---|---|---|\n",
    );
    for Row { name, actor, target, has_task, is_ancestor } in rows() {
        let reach =
            Reach { actor: &actor, host: &host(None), target: &target, has_task, is_ancestor };
        let own = Offer { provider: target.provider.clone(), ..offer(RuntimeMode::ALL) };
        let cells = [
            reach.read().map(|()| "yes"),
            reach.send(true).map(|passage| match passage {
                SendAs::Message(_) => "yes",
                SendAs::Report => "as a report",
            }),
            reach.configure(&own).map(|_| "yes"),
            reach.stop().map(|_| "yes"),
            reach.answer().map(|_| "yes"),
            start(&actor, &host(None), request(Asked::default(), None, &own)).map(|_| "yes"),
            actor.owner("pair").map(|_| "yes"),
        ];
        let sandboxed = from_sandbox(&actor, &target, has_task, is_ancestor);
        table += &format!("| {name} | {} | {sandboxed} |\n", cells.map(cell).join(" | "));
    }
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/permissions.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    assert!(manual.contains(&table), "docs/permissions.md should hold this table:\n\n{table}");
}
