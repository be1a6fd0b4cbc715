//! Which RPC carries each request, so that any of them can be sent on any channel.

use envlink_lifecycle::{Approval, Question};
use envlink_policy::PeerRef;
use envlink_proto::v1::control_service_client::ControlServiceClient;
use envlink_proto::v1::environment_service_client::EnvironmentServiceClient;
use envlink_proto::v1::overview_service_client::OverviewServiceClient;
use envlink_proto::v1::peer_service_client::PeerServiceClient;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tonic::transport::Channel;

use crate::status::Failure;
use crate::*;

/// Room for a page or a batch, each of which is cut at about a megabyte, and its longest entry.
pub const LARGEST_MESSAGE: usize = 8 << 20;

/// A request.
pub trait Call: Clone + Send + 'static {
    type Reply: Send + 'static;

    fn send(
        self,
        channel: Channel,
        headers: Headers,
    ) -> impl Future<Output = Result<Self::Reply, Failure>> + Send;
}

/// The replies of a streaming RPC.
pub type Replies<T, E = Failure> = BoxStream<'static, Result<T, E>>;

/// An open bidirectional RPC, whose request was its first message. Dropping `commands` ends only that side.
pub struct Duplex<C, T, E = Failure> {
    pub commands: mpsc::Sender<C>,
    pub replies: Replies<T, E>,
}

/// Each line's reply has one of three shapes: `one Reply`, `many Reply` or `duplex(Command) Reply`.
macro_rules! calls {
    ($($client:ident($largest:expr) {
        $($request:ident => $method:ident -> $shape:ident $(($command:ty))? $reply:ident;)+
    })+) => {$($(
        impl Call for $request {
            type Reply = calls!(@type $shape $reply $(, $command)?);

            async fn send(self, channel: Channel, headers: Headers) -> Result<Self::Reply, Failure> {
                let mut client = $client::new(channel).max_decoding_message_size($largest);
                calls!(@send $shape client.$method, headers, self.encode())
            }
        }
    )+)+};
    (@type one $reply:ty) => { $reply };
    (@type many $reply:ty) => { Replies<$reply> };
    (@type duplex $reply:ty, $command:ty) => { Duplex<$command, $reply> };
    (@send one $client:ident.$method:ident, $headers:ident, $message:expr) => {
        read($client.$method(request($headers, $message)).await?.into_inner())
    };
    (@send many $client:ident.$method:ident, $headers:ident, $message:expr) => {
        Ok(read_all($client.$method(request($headers, $message)).await?.into_inner()))
    };
    (@send duplex $client:ident.$method:ident, $headers:ident, $first:expr) => {{
        let (commands, messages) = after($first);
        let replies = read_all($client.$method(request($headers, messages)).await?.into_inner());
        Ok(Duplex { commands, replies })
    }};
}

calls! {
    // A node is trusted by its own clients, and its list of approvals comes whole.
    ControlServiceClient(usize::MAX) {
        GetStatus => get_status -> one NodeStatus;
        ListAudit => list_audit -> one AuditLog;
        Reload => reload -> one Reloaded;
        Drain => drain -> many Draining;
        RemoveTasks => remove_tasks -> one Removals;
        CloseWorkerInvites => close_worker_invites -> one ClosedWorkerInvites;
        AddProject => add_project -> one Project;
        RemoveProject => remove_project -> one Project;
        TrustProject => trust_project -> one Trusted;
        CreateInvite => create_invite -> one Invitation;
        RedeemInvite => redeem_invite -> one Linked;
        Ping => ping -> one Pinged;
        ListLinks => list_links -> one Links;
        ChangeGrant => change_grant -> one GrantChanged;
        RevokeGrant => revoke_grant -> one PeerGrant;
        DeleteLink => delete_link -> one Unlinked;
        ForgetPeer => forget_peer -> one PeerRef;
        AddDevice => add_device -> one DeviceCode;
        PairDevice => pair_device -> one DeviceToken;
        ListDevices => list_devices -> one Devices;
        RevokeDevice => revoke_device -> one Device;
        TestNotifications => test_notifications -> one NotificationResults;
        SetSendIgnored => set_send_ignored -> one Link;
        Delegate => delegate -> one Task;
        DelegateToEach => delegate_to_each -> one Delegations;
        Launch => launch -> one Thread;
        SendMessage => send -> one Sent;
        SendReport => send_report -> one Sent;
        AskCaller => ask_caller -> one CallerAnswer;
        Stop => stop -> one Stopped;
        SetMode => set_mode -> one Thread;
        GetTask => get_task -> one Task;
        ListTasks => list_tasks -> one Tasks;
        WaitTasks => wait_tasks -> one Tasks;
        FollowTask => follow_task -> many TaskProgress;
        Attach => attach -> duplex(TaskCommand) TaskProgress;
        CollectChanges => collect_changes -> one Task;
        BeginApply => begin_apply -> one Task;
FetchFiles => fetch_files -> one FetchedFiles;
        ForwardPort => forward_port -> many Forwarding;
        WatchApprovals => watch_approvals -> many Approvals;
    }
    EnvironmentServiceClient(LARGEST_MESSAGE) {
        GetEnvironment => get_environment -> one Environment;
        GetCapabilities => get_capabilities -> one Capabilities;
        Diagnose => diagnose -> one Diagnosis;
        ListProjects => list_projects -> one Projects;
        PreviewStart => preview_start -> one Preview;
        ListThreads => list_threads -> one Threads;
        ReadThread => read_thread -> one Transcript;
        WatchThreads => watch_threads -> many Threads;
        WatchThread => watch_thread -> many ThreadDetails;
        ReadThreadEnd => read_thread_end -> one Transcript;
        FollowThread => follow_thread -> many Transcript;
        WaitThread => wait_thread -> one Waited;
        ConfigureThread => configure_thread -> one Thread;
        AnswerApproval => answer_approval -> one Approval;
        AnswerQuestion => answer_question -> one Question;
        WriteInput => write_input -> one InputWritten;
    }
    OverviewServiceClient(LARGEST_MESSAGE) {
        WatchOverview => watch_overview -> many Overview;
        GetThreadTasks => get_thread_tasks -> one ThreadTasks;
        ListRemoteTasks => list_remote_tasks -> one RemoteTasks;
        SearchAudit => search_audit -> one AuditLog;
    }
    PeerServiceClient(LARGEST_MESSAGE) {
        Deliver => deliver -> one Answers;
        DeliverWithCode => deliver_with_code -> one Answers;
        Upload => upload -> one Uploaded;
        OfferCode => offer_code -> one CodeOffered;
        ImportCode => import_code -> one CodeImported;
        FetchChanges => fetch_changes -> many ChangesPiece;
        ConfirmChanges => confirm_changes -> one Acknowledged;
        ListFiles => list_files -> one TaskFiles;
        ReadFiles => read_files -> many FilePiece;
        OpenPort => open_connection -> duplex(PortBytes) PortBytes;
        Subscribe => subscribe -> many EventBatch;
    }
}

fn request<M>(headers: Headers, message: M) -> tonic::Request<M> {
    tonic::Request::from_parts(headers.0, Default::default(), message)
}

/// The messages of a duplex call: `first`, and then each command that is sent.
fn after<W, C: Wire<W>>(first: W) -> (mpsc::Sender<C>, impl Stream<Item = W>) {
    let (commands, later) = mpsc::channel(0);
    (commands, stream::iter([first]).chain(later.map(C::encode)))
}

fn read_all<W: 'static, T: Wire<W>>(replies: tonic::Streaming<W>) -> Replies<T> {
    replies.map(|reply| read(reply?)).boxed()
}

fn read<W, T: Wire<W>>(wire: W) -> Result<T, Failure> {
    T::decode(wire).map_err(|_| Failure::Unreadable)
}
