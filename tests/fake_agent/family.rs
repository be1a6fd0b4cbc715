//! The set-up in which each rule about parents and children is shown locally and across a link.

use serde_json::{Value, json};

use super::{ALL_MODES, FakeAgent, Turn, with_agent};
use crate::harness::Machine;

/// A parent at work on "laptop", and the place where its children go.
pub(crate) struct Family {
    pub(crate) home: Machine,
    /// `None` if they stay on the parent's machine.
    away: Option<Machine>,
    pub(crate) parent_agent: FakeAgent,
    /// It plays the provider "worker".
    pub(crate) worker: FakeAgent,
    /// A second account, "spare", that has no `auto` and none of the worker's conversations.
    pub(crate) spare: FakeAgent,
    pub(crate) parent_task: String,
}

/// Runs a test twice: with the children on the parent's machine, and with them across a link.
pub(crate) fn here_and_across(mode: &str, scene: impl Fn(&Family, Turn)) {
    for is_remote in [false, true] {
        eprintln!("across a link: {is_remote}");
        let (worker, spare) = (FakeAgent::new(), FakeAgent::new());
        let no_auto = "'approval-required', 'auto-accept-edits', 'full-access'";
        let config = worker.provider("worker", ALL_MODES) + &spare.provider("spare", no_auto);
        let (home, parent_agent) = with_agent("laptop", &config);
        let away = is_remote.then(|| Machine::with_config("box", &config));
        away.iter().for_each(|away| drop(home.link_to(away, "--access full-access")));

        let parent_task = home.detach(&format!("--project app --mode {mode} lead"));
        let parent = parent_agent.turn("lead");
        scene(&Family { home, away, parent_agent, worker, spare, parent_task }, parent);
    }
}

/// "laptop" with a repository, and "box" with a clone of it and an agent, linked with these options.
pub(crate) fn agent_across(options: &str) -> (Machine, Machine, FakeAgent) {
    let (laptop, (target, agent)) = (Machine::start("laptop"), with_agent("box", ""));
    laptop.link_to(&target, options);
    crate::repository::init(&laptop);
    crate::repository::clone(&laptop, &target);
    (laptop, target, agent)
}

impl Family {
    /// The machine that the children run on.
    pub(crate) fn there(&self) -> &Machine {
        self.away.as_ref().unwrap_or(&self.home)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.away.is_some()
    }

    pub(crate) fn environment(&self) -> &str {
        if self.is_remote() { "box" } else { "laptop" }
    }

    /// The arguments of `delegate_task` for `task` on the worker, and any `more`.
    pub(crate) fn delegation(&self, task: &str, more: Value) -> Value {
        let target = json!({ "environmentId": self.environment(), "projectId": "app", "providerInstanceId": "worker" });
        let mut arguments = json!({ "task": task, "target": target });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    }

    /// Has `parent` delegate `task`, and returns the task and its child's turn.
    #[track_caller]
    pub(crate) fn child(&self, parent: &Turn, task: &str, more: Value) -> (Value, Turn) {
        (parent.tools().ok("delegate_task", self.delegation(task, more)), self.worker.turn(task))
    }
}
