//! Which function answers each RPC. Protobuf types stop here.

use std::sync::Arc;

use envlink_api::{Headers, Replies, Wire, status};
use envlink_engine::auth::Credentials;
use envlink_engine::pairing::revocations;
use envlink_engine::peers::delivery;
use envlink_engine::queries::{self, overview};
use envlink_engine::{owner, requests};
use envlink_policy::Result;
use envlink_proto::v1;
use envlink_proto::v1::control_service_server::ControlService;
use envlink_proto::v1::environment_service_server::EnvironmentService;
use envlink_proto::v1::overview_service_server::OverviewService;
use envlink_proto::v1::peer_service_server::PeerService;
use futures::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::callers::Caller;
use super::{attach, credentials};
use crate::calls::{
    approvals, each, follow, input, machine, pairing, ping, preview, projects, questions, removal,
    tasks, threads, upkeep, watch,
};
use crate::node::Node;
use crate::{attachments, code, doctor, notify, peers, ports, task_files};

/// The calls of which there can be one for every open task, each for as long as its task lasts.
const WAITS: [&str; 5] =
    ["follow_task", "follow_thread", "wait_tasks", "wait_thread", "write_input"];

/// The streams for which a worker stays.
const READINGS: [&str; 3] = ["fetch_changes", "follow_thread", "read_files"];

/// The handler of a call that is one transaction: `read_as` or `write_as`, and the engine's function.
macro_rules! one {
    ($how:ident $work:path) => {
        |node, who, request| Node::$how(node, who, move |txn, caller| $work(txn, caller, &request))
    };
}

macro_rules! service {
    ($service:ident {
        $($method:ident($request:ident) -> $reply:ident = $handler:expr;)*
    } streams {
        $($stream_method:ident($stream_request:ident) -> $stream:ident<$item:ident> = $stream_handler:path;)*
    } $(duplex {
        $($duplex_method:ident($duplex_request:ident) -> $duplex:ident<$duplex_item:ident> = $duplex_handler:expr;)*
    })?) => {
        #[tonic::async_trait]
        impl $service for Node {
            $(async fn $method(&self, request: Request<v1::$request>) -> Result<Response<v1::$reply>, Status> {
                let waiter = waiter(stringify!($method), &request);
                let (who, request) = parse(self, request).await.map_err(status::encode)?;
                let reply = ($handler)(self, &who, request);
                let reply = match waiter {
                    Some(caller) => caller.wait_for(reply).await,
                    None => reply.await,
                };
                Ok(Response::new(reply.map_err(status::encode)?.encode()))
            })*

            $(
                type $stream = Replies<v1::$item, Status>;

                async fn $stream_method(&self, request: Request<v1::$stream_request>) -> Result<Response<Self::$stream>, Status> {
                    let waiter = waiter(stringify!($stream_method), &request);
                    let (who, request) = parse(self, request).await.map_err(status::encode)?;
                    let mut replies = $stream_handler(self.clone(), who, request).boxed();
                    if let Some(caller) = waiter {
                        replies = caller.follow(replies).await.map_err(status::encode)?;
                    }
                    let reading = READINGS.contains(&stringify!($stream_method)).then(|| self.transfers.token());
                    let encode = move |reply: Result<_>| {
                        let _reading = &reading;
                        reply.map(Wire::encode).map_err(status::encode)
                    };
                    Ok(Response::new(replies.map(encode).boxed()))
                }
            )*
            $($(
                type $duplex = Replies<v1::$duplex_item, Status>;

                async fn $duplex_method(&self, request: Request<Streaming<v1::$duplex_request>>) -> Result<Response<Self::$duplex>, Status> {
                    let caller = request.extensions().get().cloned();
                    let (metadata, connection, mut messages) = request.into_parts();
                    let first = messages.message().await?.unwrap_or_default();
                    let (who, first) = parse(self, Request::from_parts(metadata, connection, first)).await.map_err(status::encode)?;
                    let commands = messages.map(|message| Wire::decode(message.unwrap_or_default())).boxed();
                    let replies = ($duplex_handler)(self.clone(), who, caller, first, commands);
                    Ok(Response::new(replies.map(|reply| reply.map(Wire::encode).map_err(status::encode)).boxed()))
                }
            )*)?
        }
    };
}

service!(ControlService {
    get_status(GetStatusRequest) -> NodeStatus = machine::status;
    list_audit(ListAuditRequest) -> AuditLog = one!(read_as overview::audit);
    reload(ReloadRequest) -> Reloaded = upkeep::reload;
    remove_tasks(RemoveTasksRequest) -> Removals = removal::remove;
    close_worker_invites(CloseWorkerInvitesRequest) -> ClosedWorkerInvites = one!(write_as envlink_engine::pairing::workers::close_invites);
    add_project(AddProjectRequest) -> Project = projects::add;
    remove_project(RemoveProjectRequest) -> Project = one!(write_as owner::projects::remove);
    trust_project(TrustProjectRequest) -> Trusted = projects::trust;
    create_invite(CreateInviteRequest) -> Invitation = pairing::invite;
    redeem_invite(RedeemInviteRequest) -> Linked = pairing::link;
    delete_link(DeleteLinkRequest) -> Unlinked = pairing::unlink;
    forget_peer(ForgetPeerRequest) -> PeerRef = one!(write_as revocations::forget);
    add_device(AddDeviceRequest) -> DeviceCode = one!(write_as owner::devices::add);
    pair_device(PairDeviceRequest) -> DeviceToken = pairing::pair_device;
    list_devices(ListDevicesRequest) -> Devices = one!(read_as owner::devices::list);
    revoke_device(RevokeDeviceRequest) -> Device = one!(write_as owner::devices::revoke);
    test_notifications(TestNotificationsRequest) -> NotificationResults = notify::test;
    set_send_ignored(SetSendIgnoredRequest) -> Link = one!(write_as owner::links::set_send_ignored);
    list_links(ListLinksRequest) -> Links = machine::links;
    ping(PingRequest) -> Pinged = ping::ping;
    change_grant(ChangeGrantRequest) -> GrantChanged = one!(write_as owner::grants::change);
    revoke_grant(RevokeGrantRequest) -> PeerGrant = one!(write_as owner::grants::revoke);
    delegate(DelegateRequest) -> Task = tasks::delegate;
    delegate_to_each(DelegateToEachRequest) -> Delegations = each::delegate;
    launch(LaunchRequest) -> Thread = tasks::launch;
    send(SendRequest) -> Sent = tasks::send;
    send_report(SendReportRequest) -> Sent = tasks::report;
    ask_caller(AskCallerRequest) -> CallerAnswer = questions::ask;
    stop(StopRequest) -> Stopped = tasks::stop;
    set_mode(SetModeRequest) -> Thread = one!(write_as requests::set_mode);
    get_task(GetTaskRequest) -> Task = code::fetch::get_task;
    list_tasks(ListTasksRequest) -> Tasks = one!(read_as queries::tasks::list);
    wait_tasks(WaitTasksRequest) -> Tasks = tasks::wait;
    collect_changes(CollectChangesRequest) -> Task = code::fetch::collect;
    begin_apply(BeginApplyRequest) -> Task = one!(write_as envlink_engine::code::begin_apply);
    fetch_files(FetchFilesRequest) -> FetchedFiles = task_files::fetch;
} streams {
    drain(DrainRequest) -> DrainStream<Draining> = upkeep::drain;
    forward_port(ForwardPortRequest) -> ForwardPortStream<Forwarding> = ports::listen::forward;
    follow_task(FollowTaskRequest) -> FollowTaskStream<TaskProgress> = follow::follow;
    watch_approvals(WatchApprovalsRequest) -> WatchApprovalsStream<Approvals> = approvals::watch;
} duplex {
    attach(AttachRequest) -> AttachStream<TaskProgress> = attach::attach;
});

service!(EnvironmentService {
    get_environment(GetEnvironmentRequest) -> Environment = machine::environment;
    get_capabilities(GetCapabilitiesRequest) -> Capabilities = machine::capabilities;
    diagnose(DiagnoseRequest) -> Diagnosis = doctor::diagnose;
    list_projects(ListProjectsRequest) -> Projects = machine::projects;
    preview_start(PreviewStartRequest) -> Preview = preview::preview;
    list_threads(ListThreadsRequest) -> Threads = threads::list;
    read_thread(ReadThreadRequest) -> Transcript = threads::read;
    read_thread_end(ReadThreadEndRequest) -> Transcript = threads::read_end;
    wait_thread(WaitThreadRequest) -> Waited = threads::wait;
    configure_thread(ConfigureThreadRequest) -> Thread = threads::configure;
    answer_approval(AnswerApprovalRequest) -> Approval = approvals::answer;
    answer_question(AnswerQuestionRequest) -> Question = questions::answer;
    write_input(WriteInputRequest) -> InputWritten = input::write;
} streams {
    watch_threads(WatchThreadsRequest) -> WatchThreadsStream<Threads> = watch::threads;
    watch_thread(WatchThreadRequest) -> WatchThreadStream<ThreadDetails> = watch::thread;
    follow_thread(FollowThreadRequest) -> FollowThreadStream<Transcript> = threads::follow;
});

service!(OverviewService {
    get_thread_tasks(GetThreadTasksRequest) -> ThreadTasks = one!(read_as overview::thread_tasks);
    list_remote_tasks(ListRemoteTasksRequest) -> RemoteTasks = one!(read_as overview::remote_tasks);
    search_audit(SearchAuditRequest) -> AuditLog = machine::search_audit;
} streams {
    watch_overview(WatchOverviewRequest) -> WatchOverviewStream<Overview> = machine::watch_overview;
});

service!(PeerService {
    deliver(DeliverRequest) -> Answers = one!(write_as delivery::deliver);
    deliver_with_code(DeliverWithCodeRequest) -> Answers = code::update::deliver;
    upload(UploadRequest) -> Uploaded = attachments::transfer::receive;
    offer_code(OfferCodeRequest) -> CodeOffered = code::inbound::offer;
    import_code(ImportCodeRequest) -> CodeImported = code::inbound::import;
    confirm_changes(ConfirmChangesRequest) -> Acknowledged = code::changes::confirm;
    list_files(ListFilesRequest) -> TaskFiles = task_files::source::list;
} streams {
    read_files(ReadFilesRequest) -> ReadFilesStream<FilePiece> = task_files::source::read;
    fetch_changes(FetchChangesRequest) -> FetchChangesStream<ChangesPiece> = code::changes::fetch;
    subscribe(SubscribeRequest) -> SubscribeStream<News> = peers::stream::subscribe;
} duplex {
    open_connection(OpenConnectionRequest) -> OpenConnectionStream<PortBytes> =
        |node, who, _: Option<Arc<Caller>>, open, input| ports::connect::connect(node, who, open, input);
});

/// The local caller of one of [`WAITS`].
fn waiter<W>(method: &str, request: &Request<W>) -> Option<Arc<Caller>> {
    request.extensions().get().filter(|_| WAITS.contains(&method)).cloned()
}

async fn parse<W, T: Wire<W>>(node: &Node, request: Request<W>) -> Result<(Credentials, T)> {
    let (metadata, connection, message) = request.into_parts();
    Ok((credentials::of_call(node, Headers(metadata), connection).await?, T::decode(message)?))
}
