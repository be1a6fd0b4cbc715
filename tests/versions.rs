//! Nodes of different versions agree on what they share, and what one cannot read permits nothing.

use envlink_api::{Greeting, Headers, Subscribe, Wire};
use envlink_policy::{Claims, Code};
use envlink_proto::v1::peer_service_client::PeerServiceClient;
use envlink_proto::v1::{self, Status};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::fake_host::{FakeHost, news, state};
use crate::harness::*;
use crate::peer::{Peer, refusal, shell_command, subscription};

const UNKNOWN: i32 = 99;

fn from_the_future() -> Greeting {
    Greeting { oldest_protocol: 7, newest_protocol: 9, ..Greeting::new(None) }
}

#[test]
fn without_a_version_in_common_either_side_refuses_the_link() {
    let (laptop, mut target) = linked("--access full-access");
    let peer = Peer::paired_with(&target, "--access full-access");
    let mut stream =
        peer.call(Subscribe { greeting: from_the_future(), ..subscription() }).unwrap();
    let failure = peer.block_on(stream.next()).unwrap().unwrap_err();
    assert_eq!(refusal(failure).code, Code::LinkIncompatible);

    let mut news = news(Vec::new());
    news.opening.as_mut().unwrap().greeting = from_the_future().encode();
    let _fake_host = FakeHost::replace(&mut target, news);
    let link = eventually(
        || laptop.json("links")["links"][0].take(),
        |link| link["lastError"]["code"] == "link_incompatible",
    );
    assert_says!(link["lastError"]["help"], "upgrade envlink here and on box");
}

#[test]
fn work_that_needs_a_feature_which_the_peer_lacks_is_not_sent() {
    let (laptop, mut target) = linked("--access full-access");
    let task = laptop.json(&format!("run --detach {ON_BOX} 'sleep 100'"));
    let mut news = news(vec![state(&task, Status::Completed, |_| ())]);
    news.opening.as_mut().unwrap().greeting.as_mut().unwrap().features = vec!["telepathy".into()];
    let _fake_host = FakeHost::replace(&mut target, news);
    laptop.task_is(text(&task["taskId"]), "completed");

    laptop.write("work/notes", "text");
    let error = laptop.fails(3, &format!("run {ON_BOX} --attach notes true"));
    assert_has!(error, { "code": "link_incompatible", "link": { "label": "box" } });
}

#[test]
fn a_command_that_cannot_be_read_in_full_is_refused_and_the_next_is_not() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    let order = |command: &str, change: fn(&mut v1::Order)| {
        let mut order: v1::Order = shell_command(command, None).encode();
        change(&mut order);
        order
    };
    let orders = vec![
        order("echo mode >> marks", |order| {
            let Some(v1::order::Work::Delegate(start)) = &mut order.work else { panic!() };
            start.brief.as_mut().unwrap().asked.as_mut().unwrap().runtime = Some(UNKNOWN);
        }),
        order("echo ceiling >> marks", |order| {
            let ceiling = v1::Ceiling { source: v1::Source::ParentThread.into(), mode: UNKNOWN };
            order.claims.as_mut().unwrap().ceilings.push(ceiling);
        }),
        order("echo feature >> marks", |order| order.needs.push("no-network".into())),
        order("echo kind >> marks", |order| order.work = None),
        order("echo known >> marks", |_| ()),
    ];

    let (headers, body) =
        (Headers::peer(&peer.token, Claims::default()), v1::DeliverRequest { orders, cursor: 0 });
    let request = tonic::Request::from_parts(headers.0, Default::default(), body);
    let answers = peer.block_on(PeerServiceClient::new(peer.channel.clone()).deliver(request));
    let answers = envlink_api::Answers::decode(answers.unwrap().into_inner()).unwrap().answers;
    let codes: Vec<_> =
        answers.into_iter().map(|answer| answer.err().map(|error| error.code)).collect();
    assert_eq!(codes, [[Some(Code::LinkIncompatible); 4].as_slice(), &[None]].concat());
    assert_eq!(target.await_file("app/marks"), "known\n");
}

#[test]
fn an_event_that_cannot_be_read_ends_nothing_and_holds_up_no_other() {
    let (laptop, mut target) = linked("--access full-access");
    let [odd, plain] = [(); 2].map(|()| laptop.json(&format!("run --detach {ON_BOX} 'sleep 100'")));
    let events = vec![
        state(&odd, Status::Completed, |state| state.status = UNKNOWN),
        v1::Event { state: None, ..state(&odd, Status::Completed, |_| ()) },
        state(&plain, Status::Completed, |_| ()),
    ];
    let _fake_host = FakeHost::replace(&mut target, news(events));

    laptop.task_is(text(&plain["taskId"]), "completed");
    assert_says!(laptop.task_is(text(&odd["taskId"]), "running")["note"], "upgrade envlink here");
}

#[test]
fn terms_with_an_unknown_access_are_not_taken_for_any() {
    let (laptop, mut target) = linked("--access approval-required");
    let grant: v1::Grant = envlink_policy::Grant::new(envlink_policy::Access::FullAccess).encode();
    let grant = Some(v1::Grant { access: UNKNOWN, ..grant });
    let terms = Some(v1::Terms {
        knows_sandboxes: false,
        grant,
        max_runtime_mode: None,
        known_as: "laptop".into(),
    });
    let _fake_host = FakeHost::replace(&mut target, v1::News { terms, ..news(Vec::new()) });

    let link = eventually(
        || laptop.json("links")["links"][0].take(),
        |link| link["lastError"]["code"] == "link_incompatible",
    );
    assert_eq!(link["access"], "approval-required");
}

/// Has `host` end `task` with a transcript whose second item, and whose limit, only a newer node knows.
fn end_with_an_unknown_item(host: &mut Machine, task: &Value) -> FakeHost {
    let mode = v1::Mode::FullAccess.into();
    let thread = v1::Thread {
        thread_id: text(&task["childThreadId"]).into(),
        environment_id: host.id(),
        status: Status::Completed.into(),
        runtime_mode: v1::RuntimeMode::FullAccess.into(),
        interaction_mode: v1::InteractionMode::Default.into(),
        limited_by: vec![v1::Limit { source: UNKNOWN, mode }],
        provider_instance_id: "shell".into(),
        created_at: Some(Default::default()),
        last_activity_at: Some(Default::default()),
        ..Default::default()
    };
    let reply = v1::ItemKind::Reply.into();
    let items = [(2, reply, "before\n"), (3, UNKNOWN, "a thought"), (4, reply, "after\n")].map(
        |(position, kind, text)| v1::Item {
            position,
            kind,
            content: text.into(),
            ..Default::default()
        },
    );
    let transcript = v1::Transcript {
        thread: Some(thread),
        items: items.into(),
        next_position: Some(4),
        has_more: false,
    };
    let ended = state(task, Status::Completed, |state| {
        (state.first_position, state.last_position) = (1, Some(4))
    });
    FakeHost::with_transcript(host, news(vec![ended]), transcript)
}

fn running_task(machine: &Machine, peer: &str) -> Value {
    let tasks = eventually(
        || machine.json("tasks")["tasks"].take(),
        |tasks| has(&tasks[0], &json!({ "status": "running", "remoteChild": { "label": peer } })),
    );
    tasks[0].clone()
}

#[test]
fn an_item_of_an_unknown_kind_shows_as_unknown_and_hides_no_other() {
    let (laptop, mut target) = linked("--access full-access");
    let run = laptop.spawn(&format!("run {ON_BOX} 'sleep 100'"));
    let task = running_task(&laptop, "box");
    let (thread, host) = (text(&task["childThreadId"]), target.id());
    let _host = end_with_an_unknown_item(&mut target, &task);

    let run = run.finish().exited(0);
    assert_eq!(run.stdout, "before\nafter\n");
    assert_says!(run.stderr, "[unknown] a thought");
    assert_says!(laptop.ok(&format!("show {thread}")), "before\n[unknown] a thought\nafter\n");
    let read = json!({ "environmentId": "box", "threadId": thread });
    for command in [format!("show {thread}"), format!("tool thread_read '{read}'")] {
        assert_has!(laptop.json(&command), {
            "thread": { "limitedBy": [{ "source": "unknown" }] },
            "items": [{ "type": "reply" }, { "type": "unknown", "text": "a thought" }, { "type": "reply" }],
        });
    }
    let console = Session::on(&laptop);
    console.follow(&format!("/threads/{host}/{thread}")).until("is-unknown");
}

/// "laptop" runs a command on "box" that runs one on "third". Also returns that second task.
fn over_two_links() -> ([Machine; 3], Started, Value) {
    let ((laptop, middle), third) =
        (linked("--access full-access --onward --approvals caller"), Machine::start("third"));
    middle.link_to(&third, "--access full-access --approvals caller");
    let onward = format!("{ENVLINK} run --on third --project app --provider shell \"sleep 100\"");
    let run = laptop.spawn(&format!("run {ON_BOX} '{onward}'"));
    let task = running_task(&middle, "third");
    ([laptop, middle, third], run, task)
}

#[test]
fn an_item_of_an_unknown_kind_does_not_silence_a_run_two_links_away() {
    let ([_laptop, _middle, mut third], run, task) = over_two_links();
    let _host = end_with_an_unknown_item(&mut third, &task);
    let run = run.finish().exited(0);
    assert_eq!(run.stdout, "before\nafter\n");
    assert_says!(run.stderr, "[unknown] a thought");
}

#[test]
fn an_approval_of_an_unknown_kind_shows_two_links_away_and_cannot_be_given_there() {
    let ([laptop, middle, mut third], _run, task) = over_two_links();
    let thread = text(&task["childThreadId"]);
    let approval = v1::Approval {
        approval_id: "0".repeat(20),
        environment_id: third.id(),
        label: "third".into(),
        thread_id: thread.into(),
        kind: UNKNOWN,
        detail: "open a port".into(),
        answerable: true,
        opened_at: Some(Default::default()),
    };
    let waiting = state(&task, Status::Waiting, |state| state.pending_approval = Some(approval));
    let _host = FakeHost::replace(&mut third, news(vec![waiting]));

    for machine in [&middle, &laptop] {
        let shown = json!([{ "kind": "unknown", "detail": "open a port", "answerable": false }]);
        eventually(|| machine.json("approvals")["approvals"].take(), |open| has(open, &shown));
        assert_says!(
            machine.fails(3, &format!("approve {thread}"))["help"],
            format!("on third run `envlink approve {thread}`")
        );
    }
}
