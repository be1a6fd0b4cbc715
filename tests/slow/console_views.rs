//! The console shows any amount of work a page at a time, and hears of changes without asking.

use std::collections::BTreeSet;

use envlink_api::WatchThreads;
use envlink_lifecycle::{ItemDraft, ItemKind, Thread};
use envlink_store::{NewItem, Store, Tx};
use futures::StreamExt;

use crate::fake_agent::FakeAgent;
use crate::harness::*;
use crate::peer::{Peer, shell_command};

/// No view may be larger, however much there is.
const LARGEST_VIEW: usize = 128 << 10;

/// Writes to the store beside a thread that really ran, which is far quicker than running so much.
fn seed(machine: &mut Machine, id: &str, write: fn(&Tx<'_>, Thread)) {
    machine.shut_down();
    let store = Store::open(&machine.path("home/state/store.db")).unwrap();
    let tx = store.tx();
    tx.begin().unwrap();
    write(&tx, tx.threads.get(&id.parse().unwrap()).unwrap().unwrap());
    tx.commit().unwrap();
    drop(store);
    machine.serve();
}

/// Adds threads like this one, from "job 1" on.
fn copy(tx: &Tx<'_>, thread: &Thread, count: u32) {
    let mut copy = thread.clone();
    for number in 1..=count {
        copy.facts.id = format!("{number:020}").parse().unwrap();
        copy.facts.lineage.root.thread_id = copy.id().clone();
        copy.title = format!("job {number}");
        tx.threads.put(&copy, None, false).unwrap();
    }
}

/// The numbers that follow `mark` in a view.
fn numbers(html: &str, mark: &str) -> Vec<u32> {
    let digits = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    html.split(mark).skip(1).filter_map(digits).collect()
}

/// The views from `address` on, each reached by the link of this relation in the one before.
fn pages(session: &Session, address: &str, relation: &str) -> impl Iterator<Item = String> {
    let link = format!("rel=\"{relation}\" href=\"#");
    std::iter::successors(Some(session.html(address)), move |html| {
        assert!(html.len() < LARGEST_VIEW, "{} bytes", html.len());
        let (address, _) = html.split_once(&link)?.1.split_once('"')?;
        Some(session.html(&address.replace("&amp;", "&")))
    })
}

#[test]
fn a_thread_of_50_000_items_opens_at_its_end_and_pages_both_ways() {
    let (laptop, mut target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} true"));
    let thread = text(&task["childThreadId"]);
    seed(&mut target, thread, |tx, thread| {
        for number in 1..=50_000 {
            let draft = &ItemDraft::new(ItemKind::Reply, format!("line {number}\n"));
            let item =
                NewItem { run: 1, at: jiff::Timestamp::now(), draft, sender: None, extent: None };
            tx.items.append(thread.id(), item).unwrap();
        }
    });
    laptop.link_has("status", "reachable");

    let address = format!("/threads/{}/{thread}", target.id());
    for session in [Session::on(&target), Session::on(&laptop)] {
        let backward =
            Vec::from_iter(pages(&session, &address, "prev").map(|html| numbers(&html, "line ")));
        assert!(backward[0].ends_with(&[50_000]) && backward[0].len() < 2_000);
        let start = format!("{address}?around=1");
        let forward = pages(&session, &start, "next").map(|html| numbers(&html, "line "));
        for seen in [backward, forward.collect()] {
            assert!(seen.iter().all(|page| page.windows(2).all(|pair| pair[0] + 1 == pair[1])));
            assert!(
                BTreeSet::from_iter(seen.concat()).into_iter().eq(1..=50_000),
                "no line is skipped"
            );
        }
    }
}

#[test]
fn a_list_of_10_000_threads_opens_at_the_newest_and_pages_through_them_all() {
    let (laptop, mut target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} true"));
    seed(&mut target, text(&task["childThreadId"]), |tx, thread| copy(tx, &thread, 10_000));
    laptop.link_has("status", "reachable");

    let session = Session::on(&laptop);
    let seen =
        Vec::from_iter(pages(&session, "/threads", "next").map(|html| numbers(&html, "job ")));
    assert!(seen[0].iter().copied().eq((9_951..=10_000).rev()), "{:?}", seen[0]);
    assert!(seen.iter().all(|page| page.len() <= 50));
    assert_eq!((seen.concat().len(), BTreeSet::from_iter(seen.concat()).len()), (10_000, 10_000));
    assert_eq!(numbers(&session.html("/"), "job ").len(), 8);
    assert_eq!(numbers(&session.html("/threads?text=JOB+1234"), ">job "), [1234]);
}

#[test]
fn a_thread_behind_thousands_that_are_left_out_is_still_found() {
    let (laptop, mut target) = linked("--access full-access --project app --see all");
    laptop.ok(&format!("run {ON_BOX} --title buried true"));
    let task = target.json("run --project scratch --provider shell --mode full-access true");
    seed(&mut target, text(&task["childThreadId"]), |tx, thread| copy(tx, &thread, 2_500));
    laptop.link_has("status", "reachable");

    let session = Session::on(&laptop);
    let pages = Vec::from_iter(pages(&session, "/threads", "next"));
    assert_says!(pages.last().unwrap(), "buried");
    assert!(!pages.concat().contains("No threads yet"));
    let listed = laptop.json(r#"tool thread_list '{"environmentId": "box"}'"#);
    assert_has!(listed, { "threads": [{ "title": "buried" }], "nextCursor": null });
}

#[test]
fn the_audit_filter_finds_an_entry_that_is_pages_back() {
    let mut machine = Machine::start("laptop");
    machine.invite("--access read-only");
    let task = machine.json("run --provider shell --mode full-access true");
    seed(&mut machine, text(&task["childThreadId"]), |tx, _| {
        let (_, latest) = tx.audit.page(i64::MAX, 1).unwrap().remove(0);
        (0..1_000).for_each(|_| tx.audit.add(&latest).unwrap());
    });
    let session = Session::on(&machine);
    let finds = |query| session.html(&format!("/audit?{query}")).contains("made an invite");
    assert_eq!(
        [
            "",
            "kind=access",
            "text=READ-ONLY+invite",
            "kind=refusals&text=invite",
            "text=invite+auto"
        ]
        .map(finds),
        [false, true, true, false, false]
    );
}

#[test]
fn work_on_a_machine_that_is_down_is_shown_as_it_was_last_known() {
    let (laptop, mut target) = linked("--access full-access");
    let task = laptop.json(&format!("run {ON_BOX} --title earlier 'echo all done'"));
    let address = format!("/threads/{}/{}", target.id(), text(&task["childThreadId"]));
    let session = Session::on(&laptop);
    let mut list = session.follow("/threads");
    list.until("earlier");

    target.kill();
    list.until("last known");
    laptop.detach(&format!("{ON_BOX} --title later true"));
    let html = list.until("later")["html"].take();
    assert_eq!(text(&html).matches("earlier").count(), 1);
    assert_says!(html, "queued");
    assert_says!(session.html(&address), "all done");
}

#[test]
fn a_thread_that_another_machine_starts_appears_by_itself() {
    let (laptop, target) = linked("--access read-only --see all");
    let session = Session::on(&laptop);
    let mut list = session.follow("/threads");
    list.until("No threads yet");
    target.ok("run --project app --provider shell --mode full-access --title theirs true");
    list.until("theirs");
}

#[test]
fn a_link_hears_nothing_of_threads_that_it_may_not_see() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access approval-required");
    let mut lists = peer.call(WatchThreads::default()).unwrap();
    let mut next = || peer.block_on(lists.next()).unwrap().map(|list| list.threads.len()).ok();
    assert_eq!(next(), Some(0));
    target.ok("run --project app --provider shell --mode full-access 'sleep 0.3'");
    peer.deliver(&shell_command("true", None)).unwrap();
    assert_eq!(next(), Some(1), "the first news is its own thread");
    target.ok("revoke rogue");
    eventually(next, Option::is_none);
}

#[test]
fn an_address_that_leads_nowhere_says_so() {
    let machine = Machine::start("laptop");
    let (session, id) = (Session::on(&machine), machine.id());
    for (address, words) in [
        ("/nowhere".to_owned(), "no such page"),
        ("/threads/box/1".to_owned(), "not a valid environment id"),
        (format!("/threads/{id}/abc"), "no thread"),
        (format!("/threads/{id}/abc?around=-1"), "not a position"),
        ("/audit?after=x".to_owned(), "not a cursor"),
        ("/machines/invite?access=auto&expires=soon".to_owned(), "not a length of time"),
    ] {
        assert_says!(session.html(&address), words);
    }
}

#[test]
fn more_approvals_than_fit_in_a_message_are_counted_and_lock_nobody_out() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access approval-required");
    let command = format!("echo {}", "é".repeat(80_000));
    for _ in 0..60 {
        peer.deliver(&shell_command(&command, None)).unwrap();
    }
    let session = Session::on(&target);
    session.follow("/machines").until("(60) Machines");
    assert_eq!(session.request("POST /do/revoke", &[], "machine=rogue").status, 200);
    session.follow("/").until("Nothing waits for you");
}

#[test]
fn a_machine_that_has_gone_silent_does_not_keep_the_page_from_being_drawn() {
    let (laptop, target) = linked("--access full-access");
    laptop.ok(&format!("run {ON_BOX} --title earlier true"));
    laptop.detach("--provider shell 'echo waiting here'");
    target.node().signal(rustix::process::Signal::STOP);
    let html = Session::on(&laptop).html("/");
    for words in ["Run a command on laptop", "last known", "earlier"] {
        assert_says!(html, words);
    }
}

#[test]
fn a_mode_that_is_no_longer_on_offer_does_not_turn_into_a_broader_one() {
    let agent = FakeAgent::new();
    let target = Machine::with_config("box", &agent.provider("broad", "'auto', 'full-access'"));
    let laptop = Machine::start("laptop");
    laptop.link_to(&target, "--access full-access");
    let session = Session::on(&laptop);
    let form = format!("/threads/new?machine={}&project=app&provider=broad", target.id());
    assert_says!(session.html(&form), r#"value="inherit" checked"#);

    let html = session.html(&format!("{form}&mode=approval-required"));
    assert!(!html.contains(" checked"), "{html}");
    assert_says!(html, r#"type="hidden" name="mode" value="approval-required""#);
}

#[test]
fn a_form_that_has_lost_its_mode_starts_nothing() {
    let machine = Machine::start("laptop");
    let session = Session::on(&machine);
    let start = |more: &str| {
        session.request("POST /do/start", &[], &format!("task=true&provider=shell{more}"))
    };
    assert_says!(start("").text(), "The mode is missing");
    assert_has!(machine.json("tasks"), { "tasks": [] });
    assert_eq!(start("&mode=inherit").status, 200);
}

#[test]
fn a_grant_that_has_expired_is_not_offered_for_editing() {
    let (laptop, target) = linked("--access auto");
    let session = Session::on(&target);
    let address = format!("/machines/{}", laptop.id());
    assert_says!(session.html(&address), "Save access");
    target.ok("access laptop --expires 50ms");
    let html = eventually(|| session.html(&address), |html| html.contains("A new invite"));
    assert!(!html.contains("Save access"), "{html}");
}

#[test]
fn a_machine_that_was_slow_to_answer_is_asked_again() {
    let (laptop, target) = linked("--access full-access");
    let address = format!("/threads/new?machine={}&project=app&provider=shell", target.id());
    let session = Session::on(&laptop);
    target.node().signal(rustix::process::Signal::STOP);
    let mut form = session.follow(&address);
    assert!(!form.event().to_string().contains("Inherit"));
    target.node().signal(rustix::process::Signal::CONT);
    form.until("Inherit");
}

#[test]
fn a_long_reply_is_not_cut_in_the_middle_of_its_markdown() {
    let (mut machine, agent) = crate::fake_agent::with_agent("box", "");
    let id = machine.detach("--project app hello");
    agent.turn("hello").reply("hi");
    let task = machine.task_is(&id, "completed");
    seed(&mut machine, text(&task["childThreadId"]), |tx, thread| {
        let lines = (1..=3_000).map(|number| format!("step {number}\n"));
        let reply =
            ["```\n".to_owned()].into_iter().chain(lines).map(|text| (ItemKind::Reply, text));
        for (kind, text) in [(ItemKind::Note, "begins".to_owned())].into_iter().chain(reply) {
            let item = NewItem {
                run: 1,
                at: jiff::Timestamp::now(),
                draft: &ItemDraft::new(kind, text),
                sender: None,
                extent: None,
            };
            tx.items.append(thread.id(), item).unwrap();
        }
    });
    assert_says!(
        Session::on(&machine).html(&format!("/tasks/{id}")),
        "<pre class=\"code\">step 1\nstep 2\n"
    );
}

#[test]
fn a_diff_of_any_length_can_be_read_to_its_end() {
    let machine = Machine::start("laptop");
    crate::repository::init(&machine);
    let task = machine.json(
        "run --worktree --provider shell --mode full-access 'seq -f \"row %.0f\" 60000 > long'",
    );
    let address = format!("/threads/{}/{}/changes", machine.id(), text(&task["childThreadId"]));
    let (session, mut rows, mut next) = (Session::on(&machine), Vec::new(), Some(address));
    while let Some(html) = next.map(|address| session.html(&address)) {
        rows.extend(numbers(&html, "+row "));
        next = html
            .split_once("rel=\"next\" href=\"#")
            .map(|(_, rest)| rest.split('"').next().unwrap().to_owned());
    }
    assert!(rows.into_iter().eq(1..=60_000));
}

#[test]
fn a_link_is_not_told_of_children_that_it_may_not_see() {
    let (target, agent) = crate::fake_agent::with_agent("box", "");
    let laptop = Machine::start("laptop");
    laptop.link_to(&target, "--access read-only --see all --project app");
    target.detach("--project app --mode full-access lead");
    let lead = agent.turn("lead");
    for (project, title) in [("app", "in view"), ("scratch", "out of view")] {
        let place = serde_json::json!({ "projectId": project, "providerInstanceId": "shell" });
        lead.tools().ok(
            "delegate_task",
            serde_json::json!({ "task": "true", "title": title, "target": place }),
        );
    }
    let children = |machine| {
        let html =
            Session::on(machine).html(&format!("/threads/{}/{}", target.id(), lead.thread()));
        ["in view", "out of view"]
            .map(|title| html.split_once("Its children").unwrap().1.contains(title))
    };
    assert_eq!((children(&target), children(&laptop)), ([true, true], [true, false]));
}
