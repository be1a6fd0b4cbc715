//! Nodes of different versions agree on what they share, and what one cannot read permits nothing.

use envlink_api::{Greeting, Headers, Subscribe, Wire};
use envlink_policy::{Claims, Code};
use envlink_proto::v1::peer_service_client::PeerServiceClient;
use envlink_proto::v1::{self, Status};
use futures::StreamExt;

use crate::fake_host::{FakeHost, news, state};
use crate::harness::*;
use crate::peer::{Peer, refusal, shell_order, subscription};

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
fn an_order_that_cannot_be_read_in_full_is_refused_and_the_next_is_not() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access full-access");
    let order = |command: &str, change: fn(&mut v1::Order)| {
        let mut order: v1::Order = shell_order(command, None).encode();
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
    let terms = Some(v1::Terms { grant, max_runtime_mode: None, known_as: "laptop".into() });
    let _fake_host = FakeHost::replace(&mut target, v1::News { terms, ..news(Vec::new()) });

    let link = eventually(
        || laptop.json("links")["links"][0].take(),
        |link| link["lastError"]["code"] == "link_incompatible",
    );
    assert_eq!(link["access"], "approval-required");
}
