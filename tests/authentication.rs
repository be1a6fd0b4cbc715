//! An unlinked peer can call nothing, and a linked one gains nothing by false claims.

use envlink_api::*;
use envlink_lifecycle::{Attachment, Message, SendMode, SenderTask, StopTarget, TaskSpec, Work};
use envlink_policy::{Ceilings, Claims, Code, Error, RuntimeMode, Source, TaskId};
use futures::StreamExt;
use prost::Message as _;

use crate::harness::*;
use crate::peer::{Peer, peer_command, refusal, shell_command, subscription};

/// Makes every call that the peer port serves, about `thread`, and returns the name and the error of
/// each.
fn try_everything(peer: &Peer, thread: &str) -> Vec<(&'static str, Option<Error>)> {
    fn first<T>(peer: &Peer, stream: Result<Replies<T>, Error>) -> Option<Error> {
        stream.and_then(|mut stream| peer.block_on(stream.next()).unwrap().map_err(refusal)).err()
    }
    let (environment, thread) = (|| None, || thread.to_owned());
    let spec =
        TaskSpec { message: "true".into(), provider: Some("shell".into()), ..TaskSpec::default() };
    let follow = FollowThread {
        environment: None,
        thread: thread(),
        after_position: 0,
        through_position: None,
        task_id: None,
        paced: false,
        attended: false,
    };
    let configure = ConfigureThread {
        environment: None,
        thread: thread(),
        provider: None,
        model: None,
        effort: None,
        task_id: None,
        key: None,
    };
    let attachment =
        Attachment { id: [0; 10].into(), name: "file".into(), size: 1, sha256: String::new() };
    let (task_id, commit) = (TaskId::from([0; 10]), "0".repeat(40).parse().unwrap());
    let with_code = DeliverWithCode {
        order: shell_command("true", None),
        update: CodeUpdate { since: "0".repeat(40).parse().unwrap(), bundle: vec![] },
    };
    let mut answers = vec![
        (
            "ConfirmChanges",
            peer.call(ConfirmChanges {
                task_id: task_id.clone(),
                commit,
                force: false,
                remove_workspace: false,
            })
            .err(),
        ),
        (
            "ListFiles",
            peer.call(ListFiles { task_id: task_id.clone(), patterns: vec![".".into()] }).err(),
        ),
        (
            "ReadFiles",
            first(peer, peer.call(ReadFiles { task_id: task_id.clone(), files: vec![] })),
        ),
        (
            "OpenConnection",
            first(
                peer,
                peer.call(OpenPort { task_id: task_id.clone(), port: 1, only_asks: true })
                    .map(|stream| stream.replies),
            ),
        ),
        (
            "FetchChanges",
            first(
                peer,
                peer.call(FetchChanges { task_id, sha256: None, offset: 0, latest: false }),
            ),
        ),
        ("DeliverWithCode", peer.call(with_code).err()),
        (
            "ImportCode",
            peer.call(ImportCode { brief: spec.clone(), pack: attachment.clone(), sync: None })
                .err(),
        ),
        (
            "OfferCode",
            peer.call(OfferCode {
                brief: spec.clone(),
                commits: vec![],
                only_asks: false,
                shallow: vec![],
                submodules: vec![],
                has_all_files: true,
                sync: None,
            })
            .err(),
        ),
        (
            "AnswerQuestion",
            peer.call(AnswerQuestion { target: thread(), ..Default::default() }).err(),
        ),
        (
            "AnswerApproval",
            peer.call(AnswerApproval {
                approval: thread(),
                allow: true,
                for_thread: false,
                message: None,
            })
            .err(),
        ),
        ("ConfigureThread", peer.call(configure).err()),
        ("Deliver", peer.deliver(&shell_command("touch ran", None)).err()),
        ("Diagnose", peer.call(Diagnose { environment: environment() }).err()),
        ("FollowThread", first(peer, peer.call(follow))),
        (
            "GetCapabilities",
            peer.call(GetCapabilities { environment: environment(), models_of: None }).err(),
        ),
        ("GetEnvironment", peer.call(GetEnvironment { environment: environment() }).err()),
        ("ListProjects", peer.call(ListProjects { environment: environment() }).err()),
        (
            "ListThreads",
            peer.call(ListThreads {
                environment: environment(),
                project: None,
                page: Page::default(),
            })
            .err(),
        ),
        (
            "PreviewStart",
            peer.call(PreviewStart {
                environment: environment(),
                brief: spec,
                ..PreviewStart::default()
            })
            .err(),
        ),
        (
            "ReadThread",
            peer.call(ReadThread {
                environment: None,
                thread: thread(),
                after_position: 0,
                limit: None,
            })
            .err(),
        ),
        ("Subscribe", first(peer, peer.call(subscription()))),
        (
            "ReadThreadEnd",
            peer.call(ReadThreadEnd {
                environment: None,
                thread: thread(),
                through_position: None,
            })
            .err(),
        ),
        ("WatchThreads", first(peer, peer.call(WatchThreads::default()))),
        (
            "WatchThread",
            first(peer, peer.call(WatchThread { environment: None, thread: thread() })),
        ),
        (
            "Upload",
            peer.call(Upload { attachment, offset: 0, bytes: vec![], is_code: false }).err(),
        ),
        (
            "WriteInput",
            peer.call(WriteInput { task: thread(), claim: true, ..WriteInput::default() }).err(),
        ),
        (
            "WaitThread",
            peer.call(WaitThread {
                environment: None,
                thread: thread(),
                timeout: Default::default(),
            })
            .err(),
        ),
    ];
    answers.sort_by_key(|(name, _)| *name);
    answers
}

#[track_caller]
fn assert_gets_nothing(peer: &Peer, target: &Machine, thread: &str) {
    let files = prost_types::FileDescriptorSet::decode(envlink_proto::DESCRIPTOR).unwrap().file;
    let services = files
        .iter()
        .flat_map(|file| &file.service)
        .filter(|service| !["ControlService", "OverviewService"].contains(&service.name()));
    let mut served: Vec<_> = services
        .flat_map(|service| &service.method)
        .map(|method| (method.name(), Some(Code::LinkRevoked)))
        .collect();
    served.sort_unstable();

    let audit = target.json("audit");
    let answers = try_everything(peer, thread)
        .into_iter()
        .map(|(name, error)| (name, error.map(|error| error.code)));
    assert_eq!(
        answers.collect::<Vec<_>>(),
        served,
        "every RPC in the descriptor is tried, and refused"
    );
    assert_eq!(target.json("audit"), audit, "and cannot fill the audit log");
    assert!(!target.path("app/ran").exists());
}

/// A box, a peer that is linked to it, and a thread of that peer's.
fn box_with_guest() -> (Machine, Peer, String) {
    let target = Machine::start("box");
    let guest = Peer::paired_with(&target, "--access full-access --approvals caller");
    let thread = guest
        .deliver(&shell_command("true", Some(RuntimeMode::ApprovalRequired)))
        .unwrap()
        .thread_id;
    (target, guest, thread.to_string())
}

#[test]
fn an_unpaired_key_gets_nothing() {
    let (target, _guest, thread) = box_with_guest();
    assert_gets_nothing(&Peer::stranger_to(&target), &target, &thread);
}

#[test]
fn a_token_under_another_key_gets_nothing() {
    let (target, guest, thread) = box_with_guest();
    for mut thief in [Peer::stranger_to(&target), Peer::paired_with(&target, "--access read-only")]
    {
        thief.token = guest.token.clone();
        assert_gets_nothing(&thief, &target, &thread);
    }
}

#[test]
fn a_key_without_its_token_gets_nothing() {
    let (target, mut guest, thread) = box_with_guest();
    guest.token = "guess".to_owned().into();
    assert_gets_nothing(&guest, &target, &thread);
}

#[test]
fn a_revoked_link_gets_nothing_on_the_connection_that_it_still_has() {
    let (target, guest, thread) = box_with_guest();
    let news = guest.call(subscription()).unwrap().map(Result::err).boxed();
    let follow = FollowThread {
        environment: None,
        thread: thread.clone(),
        after_position: 0,
        through_position: None,
        task_id: None,
        paced: false,
        attended: false,
    };
    let output = guest.call(follow).unwrap().map(Result::err).boxed();

    target.ok("revoke rogue");
    for stream in [news, output] {
        let last = guest.block_on(stream.collect::<Vec<_>>()).pop().flatten();
        assert_eq!(last.map(|failure| refusal(failure).code), Some(Code::LinkRevoked));
    }
    assert_gets_nothing(&guest, &target, &thread);
}

#[test]
fn the_control_service_is_not_on_the_peer_port() {
    let (_target, guest, thread) = box_with_guest();
    let headers = Headers::peer(&guest.token, Claims::default());
    let overview = guest.block_on(WatchOverview {}.send(guest.channel.clone(), headers.clone()));
    assert!(matches!(overview, Err(status::Failure::Unreadable)));
    let follow =
        FollowTask { task: thread, after_position: 0, without_output: false, paced: false };
    let attached =
        guest.block_on(Attach::Follow(follow).send(guest.channel.clone(), headers.clone()));
    assert!(matches!(attached, Err(status::Failure::Unreadable)));
    let answer = guest.block_on(GetStatus {}.send(guest.channel.clone(), headers));
    assert!(matches!(answer, Err(status::Failure::Unreadable)), "{answer:?}");
}

#[test]
fn another_machine_at_the_linked_address_never_sees_the_token() {
    let (laptop, mut target) = linked("--access full-access");
    target.kill();

    // It records whatever gets through TLS, and takes any client.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let identity =
        envlink_mesh::Identity::load_or_create(tempfile::tempdir().unwrap().path()).unwrap();
    let listener = runtime
        .block_on(envlink_mesh::Listener::bind(&identity, target.address.parse().unwrap()))
        .unwrap();
    let sessions =
        runtime.spawn(async { std::pin::pin!(listener.incoming()).next().await.is_some() });

    let error = eventually(
        || laptop.fails(4, "threads --on box"),
        |error| error["code"] == "link_identity_mismatch",
    );
    assert_says!(error["message"], format!("the machine at {} is not \"box\"", target.address));
    let id = laptop.detach(&format!("{ON_BOX} 'echo home'"));
    assert_has!(laptop.link_has("status", "unreachable"), { "lastError": { "code": "link_identity_mismatch" } });
    assert!(!sessions.is_finished(), "no handshake was completed, so nothing was sent");

    drop(runtime);
    target.serve();
    assert_has!(laptop.task_is(&id, "completed"), { "summary": "home\n" });
}

#[test]
fn a_peers_claims_only_narrow_and_its_lineage_is_its_own() {
    let target = Machine::start("box");
    let peer = Peer::paired_with(&target, "--access approval-required");
    let ceilings = Ceilings::default().and(Source::LinkAccess, RuntimeMode::FullAccess);
    let claims =
        Claims { ceilings, thread_id: Some("parent".parse().unwrap()), ..Claims::default() };
    peer.deliver(&envlink_lifecycle::PeerCommand { claims, ..shell_command("true", None) })
        .unwrap();
    assert_has!(target.json("threads")["threads"], [{
        "runtimeMode": "approval-required",
        "delegatedFrom": { "environmentId": peer.id(), "threadId": "parent" },
        "linkOrigin": { "environmentId": peer.id() },
    }]);
}

#[test]
fn a_peer_cannot_reach_another_links_work() {
    let (laptop, target) = linked("--access full-access");
    let task = laptop.json(&format!("run --detach {ON_BOX} '{UNTIL_GO}'"));
    let (id, thread) = (text(&task["taskId"]), text(&task["childThreadId"]));
    let peer = Peer::paired_with(&target, "--access full-access");

    let hold = SenderTask {
        task_id: id.parse().unwrap(),
        join: true,
        next_task_id: "next".parse().unwrap(),
    };
    for (work, code) in [
        (
            Work::Stop { target: StopTarget::Task(id.parse().unwrap()), reason: None },
            Code::TaskNotFound,
        ),
        (
            Work::Stop { target: StopTarget::Thread(thread.into()), reason: None },
            Code::ThreadNotFound,
        ),
        (
            Work::Send(Message {
                proceed: false,
                thread: thread.into(),
                message: "true".into(),
                mode: SendMode::Restart,
                attachments: vec![],
                hold: Some(hold),
                sync: None,
            }),
            Code::ThreadNotFound,
        ),
    ] {
        assert_eq!(peer.deliver(&peer_command(work)).unwrap_err().code, code);
    }
    let news = peer.block_on(peer.call(subscription()).unwrap().next()).unwrap().unwrap();
    assert_eq!(news.events, []);
    laptop.task_is(id, "running");
}
