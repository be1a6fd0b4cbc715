//! Which function answers each RPC. Protobuf types stop here.

use std::sync::Arc;

use envlink_api::{Headers, Replies, Wire, status};
use envlink_policy::Result;
use envlink_proto::v1;
use envlink_proto::v1::control_service_server::ControlService;
use envlink_proto::v1::environment_service_server::EnvironmentService;
use envlink_proto::v1::overview_service_server::OverviewService;
use envlink_proto::v1::peer_service_server::PeerService;
use futures::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Caller, attach, routed, watched};
use crate::credentials::Credentials;
use crate::node::Node;
use crate::{approvals, attachments, code, links, owner, tasks, threads};

/// The calls of which there can be one for every open task, each for as long as its task lasts.
const WAITS: [&str; 4] = ["follow_task", "follow_thread", "wait_tasks", "wait_thread"];

macro_rules! service {
    ($service:ident {
        $($method:ident($request:ident) -> $reply:ident = $handler:path;)*
    } streams {
        $($stream_method:ident($stream_request:ident) -> $stream:ident<$item:ident> = $stream_handler:path;)*
    } $(duplex {
        $($duplex_method:ident($duplex_request:ident) -> $duplex:ident<$duplex_item:ident> = $duplex_handler:path;)*
    })?) => {
        #[tonic::async_trait]
        impl $service for Node {
            $(async fn $method(&self, request: Request<v1::$request>) -> Result<Response<v1::$reply>, Status> {
                let waiter = waiter(stringify!($method), &request);
                let (who, request) = parse(request).await.map_err(status::encode)?;
                let reply = $handler(self, &who, request);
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
                    let (who, request) = parse(request).await.map_err(status::encode)?;
                    let mut replies = $stream_handler(self.clone(), who, request).boxed();
                    if let Some(caller) = waiter {
                        replies = caller.follow(replies).await.map_err(status::encode)?;
                    }
                    Ok(Response::new(replies.map(|reply| reply.map(Wire::encode).map_err(status::encode)).boxed()))
                }
            )*

            $($(
                type $duplex = Replies<v1::$duplex_item, Status>;

                async fn $duplex_method(&self, request: Request<Streaming<v1::$duplex_request>>) -> Result<Response<Self::$duplex>, Status> {
                    let caller = request.extensions().get().cloned();
                    let (metadata, connection, mut messages) = request.into_parts();
                    let first = messages.message().await?.unwrap_or_default();
                    let (who, first) = parse(Request::from_parts(metadata, connection, first)).await.map_err(status::encode)?;
                    let commands = messages.map(|message| Wire::decode(message.unwrap_or_default())).boxed();
                    let replies = $duplex_handler(self.clone(), who, caller, first, commands);
                    Ok(Response::new(replies.map(|reply| reply.map(Wire::encode).map_err(status::encode)).boxed()))
                }
            )*)?
        }
    };
}

service!(ControlService {
    get_status(GetStatusRequest) -> NodeStatus = owner::status::get;
    list_audit(ListAuditRequest) -> AuditLog = owner::audit::list;
    add_project(AddProjectRequest) -> Project = owner::projects::add;
    remove_project(RemoveProjectRequest) -> Project = owner::projects::remove;
    trust_project(TrustProjectRequest) -> Trusted = owner::projects::trust;
    create_invite(CreateInviteRequest) -> Invitation = links::invites::create;
    redeem_invite(RedeemInviteRequest) -> Linked = links::pairing::link;
    delete_link(DeleteLinkRequest) -> Unlinked = links::pairing::unlink;
    list_links(ListLinksRequest) -> Links = links::list;
    ping(PingRequest) -> Pinged = links::ping::ping;
    change_grant(ChangeGrantRequest) -> GrantChanged = links::grants::change;
    revoke_grant(RevokeGrantRequest) -> PeerGrant = links::grants::revoke;
    delegate(DelegateRequest) -> Task = tasks::start::delegate;
    launch(LaunchRequest) -> Thread = tasks::start::launch;
    send(SendRequest) -> Sent = tasks::send::send;
    send_report(SendReportRequest) -> Sent = tasks::send::report;
    stop(StopRequest) -> Stopped = tasks::stop::stop;
    set_mode(SetModeRequest) -> Thread = threads::configure::set_mode;
    get_task(GetTaskRequest) -> Task = tasks::read::get;
    list_tasks(ListTasksRequest) -> Tasks = tasks::read::list;
    wait_tasks(WaitTasksRequest) -> Tasks = tasks::read::wait;
} streams {
    follow_task(FollowTaskRequest) -> FollowTaskStream<TaskProgress> = tasks::follow::follow;
    watch_approvals(WatchApprovalsRequest) -> WatchApprovalsStream<Approvals> = approvals::watch;
} duplex {
    attach(AttachRequest) -> AttachStream<TaskProgress> = attach::attach;
});

service!(EnvironmentService {
    get_environment(GetEnvironmentRequest) -> Environment = routed::get_environment;
    get_capabilities(GetCapabilitiesRequest) -> Capabilities = routed::get_capabilities;
    diagnose(DiagnoseRequest) -> Diagnosis = crate::doctor::diagnose;
    list_projects(ListProjectsRequest) -> Projects = routed::list_projects;
    preview_start(PreviewStartRequest) -> Preview = tasks::preview::preview;
    list_threads(ListThreadsRequest) -> Threads = routed::list_threads;
    read_thread(ReadThreadRequest) -> Transcript = routed::read_thread;
    read_thread_end(ReadThreadEndRequest) -> Transcript = watched::read_thread_end;
    wait_thread(WaitThreadRequest) -> Waited = routed::wait_thread;
    configure_thread(ConfigureThreadRequest) -> Thread = routed::configure_thread;
    answer_approval(AnswerApprovalRequest) -> Approval = approvals::answer;
} streams {
    watch_threads(WatchThreadsRequest) -> WatchThreadsStream<Threads> = watched::watch_threads;
    follow_thread(FollowThreadRequest) -> FollowThreadStream<Transcript> = routed::follow_thread;
});

service!(OverviewService {
    get_thread_tasks(GetThreadTasksRequest) -> ThreadTasks = owner::overview::thread_tasks;
    list_remote_tasks(ListRemoteTasksRequest) -> RemoteTasks = owner::overview::remote_tasks;
    search_audit(SearchAuditRequest) -> AuditLog = owner::search::audit;
} streams {
    watch_overview(WatchOverviewRequest) -> WatchOverviewStream<Overview> = owner::overview::watch;
});

service!(PeerService {
    deliver(DeliverRequest) -> Answers = threads::orders::deliver;
    upload(UploadRequest) -> Uploaded = attachments::transfer::receive;
    offer_code(OfferCodeRequest) -> CodeOffered = code::inbound::offer;
    import_code(ImportCodeRequest) -> Acknowledged = code::inbound::import;
    confirm_changes(ConfirmChangesRequest) -> Acknowledged = code::changes::confirm;
} streams {
    fetch_changes(FetchChangesRequest) -> FetchChangesStream<ChangesPiece> = code::changes::fetch;
    subscribe(SubscribeRequest) -> SubscribeStream<News> = links::news::subscribe;
});

/// The local caller of one of [`WAITS`].
fn waiter<W>(method: &str, request: &Request<W>) -> Option<Arc<Caller>> {
    request.extensions().get().filter(|_| WAITS.contains(&method)).cloned()
}

async fn parse<W, T: Wire<W>>(request: Request<W>) -> Result<(Credentials, T)> {
    let (metadata, connection, message) = request.into_parts();
    Ok((Credentials::of(Headers(metadata), connection).await?, T::decode(message)?))
}
