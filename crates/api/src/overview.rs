//! What the owner looks at: the machine as a whole, and the tasks around a thread.

use envlink_lifecycle::{Approval, Question};
use envlink_policy::{EnvironmentId, PeerRef, ThreadId, ThreadRef};

use crate::{Device, Environment, Link, Page, PeerGrant, Task};

messages! {
    WatchOverview = v1::WatchOverviewRequest {}
    Overview = v1::Overview {
        environment: Environment,
        links: Vec<Link>,
        grants: Vec<PeerGrant>,
        approvals: Vec<Approval>,
        approval_count: u64,
        invites: Vec<InviteState>,
        questions: Vec<Question>,
        unlinking: Vec<PeerRef>,
        device: Option<Device>,
    }
    InviteState = v1::InviteState { invite_id: String, used_by: Option<EnvironmentId> }

    GetThreadTasks = v1::GetThreadTasksRequest { thread: ThreadRef }
    ThreadTasks = v1::ThreadTasks { given: Option<Task>, delegated: Vec<Task> }

    ListRemoteTasks = v1::ListRemoteTasksRequest {
        except_environment_ids: Vec<EnvironmentId>,
        page: Page,
    }
    RemoteTasks = v1::RemoteTasks { tasks: Vec<RemoteTask>, next_cursor: Option<String> }
    RemoteTask = v1::RemoteTask { task: Task, parent_thread_id: Option<ThreadId> }

    SearchAudit = v1::SearchAuditRequest { actions: Vec<String>, text: String, page: Page }
}
