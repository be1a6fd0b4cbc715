//! A thread as the pages show it, whether its machine described it or only a task here did.

use envlink_api::{ChildTask, Task, Thread, ThreadFilter};
use envlink_lifecycle::{Approval, Question, Status};
use envlink_policy::text::one_line;
use envlink_policy::{
    EnvironmentId, Error, InteractionMode, Limit, ProjectName, ProviderId, RuntimeMode, TaskId,
    ThreadId, ThreadRef, describe_limits, limits,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::PageContext;
use crate::parts;

pub(super) struct ThreadView {
    pub(super) id: Id,
    /// This machine has a way to its page.
    pub(super) opens: bool,
    pub(super) machine: EnvironmentId,
    pub(super) machine_name: String,
    pub(super) title: String,
    pub(super) status: Status,
    pub(super) project: Option<ProjectName>,
    pub(super) provider: Option<ProviderId>,
    pub(super) model: Option<String>,
    pub(super) mode: Option<RuntimeMode>,
    pub(super) plans: bool,
    sandboxed: bool,
    limited_by: Vec<Limit>,
    pub(super) parent: Option<ThreadRef>,
    pub(super) launcher: Option<ThreadRef>,
    /// The machine whose link it came over.
    pub(super) origin: Option<EnvironmentId>,
    /// What its own run waits for.
    pub(super) approval: Option<Approval>,
    pub(super) question: Option<Question>,
    pub(super) error: Option<Error>,
    pub(super) note: Option<String>,
    pub(super) created_at: Timestamp,
    pub(super) last_activity_at: Timestamp,
}

pub(super) enum Id {
    Thread(ThreadId),
    /// It has no thread, because no machine has accepted it.
    Task(TaskId),
}

impl ThreadView {
    pub(super) fn of_thread(cx: &PageContext<'_>, thread: Thread) -> Self {
        Self {
            id: Id::Thread(thread.thread_id),
            opens: true,
            machine_name: cx.name(&thread.environment_id),
            machine: thread.environment_id,
            title: one_line(&thread.title, limits::TITLE.max),
            status: thread.status,
            project: thread.project_id,
            provider: Some(thread.provider_instance_id),
            model: thread.model,
            mode: Some(thread.runtime_mode),
            plans: thread.interaction_mode == InteractionMode::Plan,
            limited_by: thread.limited_by,
            sandboxed: thread.sandboxed,
            parent: thread.delegated_from,
            launcher: thread.launched_by,
            origin: thread.link_origin.map(|peer| peer.environment_id),
            approval: thread.pending_approval,
            question: thread.pending_question,
            error: thread.error,
            note: thread.note,
            created_at: thread.created_at,
            last_activity_at: thread.last_activity_at,
        }
    }

    pub(super) fn of_task(cx: &PageContext<'_>, task: Task) -> Self {
        let (machine, machine_name) = match task.remote_child {
            Some(child) => (child.environment_id, child.label.to_string()),
            None => (cx.here().clone(), cx.name(cx.here())),
        };
        Self {
            id: task.child_thread_id.map_or(Id::Task(task.task_id), Id::Thread),
            opens: true,
            origin: Some(cx.here().clone()).filter(|here| *here != machine),
            machine,
            machine_name,
            title: one_line(&task.title, limits::TITLE.max),
            status: task.status,
            project: task.project_id,
            provider: task.provider_instance_id,
            model: task.model,
            mode: task.runtime_mode,
            plans: task.interaction_mode == Some(InteractionMode::Plan),
            limited_by: task.limited_by,
            sandboxed: task.sandboxed,
            parent: None,
            launcher: None,
            approval: None,
            question: None,
            error: task.error,
            note: task.note,
            created_at: task.created_at,
            last_activity_at: task.last_activity_at,
        }
    }

    /// `host` is the machine of the thread that delegated it.
    pub(super) fn of_child(cx: &PageContext<'_>, host: &EnvironmentId, task: ChildTask) -> Self {
        let ChildTask { machine, task_id, child, title, status, created_at, last_activity_at } =
            task;
        let own = child.as_ref();
        Self {
            id: own.map_or(Id::Task(task_id), |child| Id::Thread(child.thread_id.clone())),
            opens: host == cx.here() || (machine.is_none() && own.is_some()),
            machine_name: machine
                .as_ref()
                .map_or_else(|| cx.name(host), |peer| peer.label.to_string()),
            machine: machine.map_or_else(|| host.clone(), |peer| peer.environment_id),
            title,
            status,
            project: own.and_then(|child| child.project.clone()),
            provider: own.map(|child| child.provider.clone()),
            model: None,
            mode: own.map(|child| child.modes.runtime),
            plans: own.is_some_and(|child| child.modes.interaction == InteractionMode::Plan),
            sandboxed: own.is_some_and(|child| child.sandboxed),
            limited_by: child.map(|child| child.limited_by).unwrap_or_default(),
            parent: None,
            launcher: None,
            origin: None,
            approval: None,
            question: None,
            error: None,
            note: None,
            created_at,
            last_activity_at,
        }
    }

    pub(super) fn is_shell(&self) -> bool {
        self.provider.as_ref().is_some_and(ProviderId::is_shell)
    }

    pub(super) fn matches(&self, filter: &ThreadFilter) -> bool {
        filter.matches(self.target(), &self.title, self.status, self.project.as_ref())
    }

    pub(super) fn is(&self, thread: &ThreadRef) -> bool {
        self.machine == thread.environment_id
            && matches!(&self.id, Id::Thread(id) if *id == thread.thread_id)
    }

    /// The id that names it in a request.
    pub(super) fn target(&self) -> &str {
        match &self.id {
            Id::Thread(id) => id.as_str(),
            Id::Task(id) => id.as_str(),
        }
    }

    pub(super) fn address(&self) -> String {
        match &self.id {
            Id::Thread(id) => address(&self.machine, id),
            Id::Task(id) => format!("#/tasks/{id}"),
        }
    }

    pub(super) fn modes(&self) -> Markup {
        html! {
            @if let Some(mode) = self.mode { (parts::mode(mode)) }
            @if self.plans { " " (parts::mode(InteractionMode::Plan)) }
            (parts::sandbox(self.sandboxed))
        }
    }

    /// Why it has its mode.
    pub(super) fn reason(&self) -> String {
        match self.mode {
            None => "no mode until it is accepted".to_owned(),
            _ if !self.limited_by.is_empty() => describe_limits(&self.limited_by),
            // Both leave no trace, so there is no telling them apart.
            Some(RuntimeMode::ApprovalRequired)
                if self.origin.is_none() && self.parent.is_none() =>
            {
                "the default, or chosen by name".to_owned()
            }
            Some(_) => "chosen by name".to_owned(),
        }
    }
}

pub(super) fn address(machine: &EnvironmentId, thread: &ThreadId) -> String {
    format!("#/threads/{machine}/{thread}")
}

pub(super) fn place(project: Option<&ProjectName>) -> &str {
    project.map_or("no project", ProjectName::as_str)
}
