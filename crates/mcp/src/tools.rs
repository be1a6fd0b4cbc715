//! Every tool: its name, its access class, the machines that it reaches, and what a model is told.

mod environments;
mod modes;
mod tasks;
mod threads;

use crate::tool::Scope::{Any, Own};
use crate::tool::Tool;
use crate::tool::ToolAccess::{Read, Write};

pub(crate) fn all() -> Vec<Tool> {
    use environments::*;
    use tasks::*;
    use threads::*;
    vec![
        Tool::new::<EnvironmentLinks>(
            "environment_links",
            Read,
            Own,
            "List the linked machines that you can delegate to, with each one's access, status, hardware, tags and load.",
        ),
        Tool::new::<EnvironmentRead>(
            "environment_read",
            Read,
            Any,
            "Get a machine's id, label, version and platform.",
        ),
        Tool::new::<OrchestratorCapabilities>(
            "orchestrator_capabilities",
            Read,
            Any,
            "See the mode that your tasks would get on a machine, what limits it, and its providers.",
        ),
        Tool::new::<ProjectList>(
            "project_list",
            Read,
            Any,
            "List the projects that you may work in on a machine.",
        ),
        Tool::new::<DelegateTask>(
            "delegate_task",
            Write,
            Own,
            "Hand a task to a child agent, here or on a linked machine. The child sees only the task's text, so make it \
             self-contained. With the provider \"shell\", the text is run as a command. If envlink hosts you, end your \
             turn and the result wakes you; otherwise call task_status with timeoutMs until it ends.",
        ),
        Tool::new::<TaskStatus>(
            "task_status",
            Read,
            Own,
            "Get a task's status and, once it has ended, its result in summary. While it is \"waiting\", answer its \
             pendingQuestion with task_answer, or tell your user of its pendingApproval.",
        ),
        Tool::new::<TaskAnswer>("task_answer", Write, Own, "Answer a task's pendingQuestion."),
        Tool::new::<TaskList>(
            "task_list",
            Read,
            Own,
            "List the tasks that you delegated, newest first.",
        ),
        Tool::new::<TaskFetch>(
            "task_fetch",
            Write,
            Own,
            "Copy files that a task made, such as build output or reports, from its folder into yours.",
        ),
        Tool::new::<TaskCancel>("task_cancel", Write, Own, "Stop a task and everything below it."),
        Tool::new::<ThreadLaunch>(
            "thread_launch",
            Write,
            Any,
            "Start an independent top-level thread. Its result does not come back to you: for that, use delegate_task.",
        ),
        Tool::new::<ThreadList>(
            "thread_list",
            Read,
            Any,
            "List the threads that you may see on a machine, children included, newest first.",
        ),
        Tool::new::<ThreadRead>(
            "thread_read",
            Read,
            Any,
            "Read a thread's transcript. While hasMore is true, pass nextPosition as afterPosition to continue.",
        ),
        Tool::new::<ThreadSend>(
            "thread_send",
            Write,
            Any,
            "Send a message to a thread. A follow-up to your finished child keeps its context and opens a new task.",
        ),
        Tool::new::<ThreadSendAttachments>(
            "thread_send_attachments",
            Write,
            Any,
            "Like thread_send, with files for the thread to read.",
        ),
        Tool::new::<ThreadReport>(
            "thread_report",
            Write,
            Own,
            "Tell whoever started you something now, such as a blocker. Your final reply reaches them anyway.",
        ),
        Tool::new::<Ask>(
            "ask",
            Write,
            Own,
            "Ask whoever started you a question, and wait for the answer. If timedOut, you can ask again.",
        ),
        Tool::new::<ThreadConfigure>(
            "thread_configure",
            Write,
            Any,
            "Move a thread to another provider or model, as when its quota has run out. It keeps its mode and context. \
             Then resume it with thread_send.",
        ),
        Tool::new::<ThreadWait>(
            "thread_wait",
            Read,
            Any,
            "Wait until a thread has finished or needs a person. A timeout cancels nothing.",
        ),
        Tool::new::<ThreadInterrupt>(
            "thread_interrupt",
            Write,
            Any,
            "Stop a thread and everything below it. A later thread_send resumes it.",
        ),
    ]
}
