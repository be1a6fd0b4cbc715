//! One stream starts or follows a task and takes commands for it.

use envlink_api::{
    AnswerApproval, Attach, Caller, ClientApproval, Delegate, FollowTask, StartTask, TaskCommand,
    TaskProgress, Wire,
};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Status, TaskSpec};
use envlink_platform::{Home, socket};
use envlink_policy::{Access, Asked, Code, RuntimeMode};
use envlink_proto::v1::AttachRequest;
use envlink_proto::v1::control_service_client::ControlServiceClient;
use futures::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use crate::harness::*;

fn home(machine: &Machine) -> Home {
    Home::at(&machine.path("home")).unwrap()
}

fn client(machine: &Machine, access: Option<Access>) -> Client {
    let client =
        access.map(|access| ClientApproval { name: access.as_str().parse().unwrap(), access });
    Client::new(
        home(machine),
        Caller { folder: Some(machine.path("app")), client, ..Caller::default() },
    )
}

fn start(command: &str, mode: RuntimeMode) -> StartTask {
    let asked = Asked { runtime: Some(mode), interaction: None };
    let spec = TaskSpec {
        message: command.into(),
        provider: Some("shell".into()),
        asked,
        ..TaskSpec::default()
    };
    StartTask { request: Delegate { brief: spec, ..Delegate::default() }, without_output: false }
}

fn follow(task: &str) -> FollowTask {
    FollowTask { task: task.into(), after_position: 0, without_output: false, paced: false }
}

async fn until<T>(attached: &mut AttachedTask, find: impl Fn(TaskProgress) -> Option<T>) -> T {
    let found = async {
        loop {
            if let Some(found) = find(attached.next().await.unwrap()) {
                return found;
            }
        }
    };
    timeout(PATIENCE, found).await.unwrap()
}

async fn allow(attached: &mut AttachedTask) -> TaskCommand {
    let approval =
        until(attached, |progress| progress.task?.pending_approval).await.approval_id.to_string();
    TaskCommand::Answer(AnswerApproval { approval, allow: true, for_thread: false, message: None })
}

#[tokio::test]
async fn a_task_is_started_approved_and_stopped_while_its_output_is_not_being_read() {
    let machine = Machine::start("box");
    let endless = start("seq 1000000000", RuntimeMode::ApprovalRequired);
    let (_, mut attached) = AttachedTask::start(&client(&machine, None), endless).await.unwrap();
    let answer = allow(&mut attached).await;
    attached.command(answer).await.unwrap();
    until(&mut attached, |progress| {
        progress.items.into_iter().find(|item| item.content.starts_with(b"1\n2\n"))
    })
    .await;

    let stop = attached.command(TaskCommand::Stop { reason: Some("enough".into()) });
    let stopped = timeout(PATIENCE, stop).await.unwrap().unwrap().unwrap();
    assert!(matches!(stopped.status, Status::Cancelled | Status::CancelRequested));
    let ended =
        until(&mut attached, |progress| progress.task.filter(|task| task.status.is_final())).await;
    assert_says!(ended.note.unwrap(), "enough");
}

#[tokio::test]
async fn the_stream_allows_a_caller_no_more_than_the_single_calls_do() {
    let machine = Machine::start("box");
    let touch = || start("touch ran", RuntimeMode::ApprovalRequired);
    let reader = client(&machine, Some(Access::ReadOnly));
    let refused = AttachedTask::start(&reader, touch()).await.err();
    assert_eq!(refused, Some(reader.call(touch().request).await.unwrap_err()));

    let agent = client(&machine, Some(Access::FullAccess));
    let (task, mut attached) = AttachedTask::start(&agent, touch()).await.unwrap();
    let answer = allow(&mut attached).await;
    assert_eq!(attached.command(answer).await.unwrap_err().code, Code::CapabilityDenied);

    let mut reading = AttachedTask::follow(&reader, follow(task.task_id.as_str()));
    assert_eq!(reading.next().await.unwrap_err().code, Code::TaskNotFound);
    reading.command(TaskCommand::Stop { reason: None }).await.unwrap_err();
    machine.task_is(task.task_id.as_str(), "waiting");
}

#[tokio::test]
async fn a_message_that_is_unknown_or_out_of_place_is_refused_and_starts_nothing() {
    let machine = Machine::start("box");
    let id = machine.detach("--provider shell --mode approval-required true");
    let home = home(&machine);
    let connector = tower::service_fn(move |_| {
        let home = home.clone();
        async move { socket::connect(&home).await.map(TokioIo::new) }
    });
    let mut node = ControlServiceClient::new(
        Endpoint::from_static("http://envlink").connect_with_connector_lazy(connector),
    );
    let (unknown, stop) = (AttachRequest::default(), TaskCommand::Stop { reason: None }.encode());

    for first in [vec![], vec![unknown.clone()], vec![stop.clone()]] {
        let refusal = node.attach(stream::iter(first)).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
    }

    let again = Attach::Start(start("true", RuntimeMode::FullAccess).into()).encode();
    let messages = stream::iter([Attach::Follow(follow(&id)).encode(), unknown, again, stop]);
    let replies = node.attach(messages).await.unwrap().into_inner().collect::<Vec<_>>();
    let replies = timeout(PATIENCE, replies).await.unwrap().into_iter();
    let results = replies.filter_map(|reply| reply.unwrap().command_result);
    let codes = Vec::from_iter(results.map(|result| result.error.unwrap_or_default().code));
    assert_eq!(codes, ["invalid_request", "invalid_request", ""]);
    assert_has!(machine.json("tasks")["tasks"], [{ "status": "cancelled" }]);
}
