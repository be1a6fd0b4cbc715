//! What `chat` and `acp` share: the turns of one thread, each of which sends the caller's newer edits.

use std::path::PathBuf;

use envlink_api::{
    Capabilities, ConfigureThread, Delegate, FollowTask, GetCapabilities, GetTask, PreviewStart,
    Provider, ReadThreadEnd, SendMessage, Stop, Task, TaskProgress,
};
use envlink_client::{AttachedTask, Client};
use envlink_lifecycle::{Item, Position, SendMode, TaskSpec};
use envlink_policy::{Error, InteractionMode, Modes, ProviderId, Result, TaskId};

/// A message that begins with this leaves the caller's edits behind, as after a conflict.
pub(super) const NO_SYNC: &str = "/nosync";

pub(super) struct Conversation {
    pub(super) client: Client,
    /// The machine, if it is not this one.
    pub(super) environment: Option<String>,
    pub(super) agent: AgentChoice,
    pub(super) modes: Modes,
    /// How its first task is to start.
    spec: TaskSpec,
    /// Its latest, once it has begun.
    task: Option<Task>,
    following: Option<AttachedTask>,
    /// A message opened this one while the last was still being read.
    next_task: Option<TaskId>,
    after: Position,
}

#[derive(Clone)]
pub(super) struct AgentChoice {
    pub(super) provider: ProviderId,
    pub(super) model: Option<String>,
    pub(super) effort: Option<String>,
}

#[derive(Default)]
pub(super) struct Message {
    pub(super) text: String,
    pub(super) files: Vec<PathBuf>,
    pub(super) proceed: bool,
}

impl Conversation {
    /// Fails now if its first message would be refused.
    pub(super) async fn new(
        client: Client,
        environment: Option<String>,
        spec: TaskSpec,
    ) -> Result<Self> {
        let brief = TaskSpec { message: "A conversation".into(), ..spec.clone() };
        let request = PreviewStart {
            environment: environment.clone(),
            brief,
            without_tree: true,
            ..PreviewStart::default()
        };
        let preview = client.call(request).await?;
        let agent = AgentChoice {
            provider: only_agent(preview.provider_instance_id)?,
            model: spec.model.clone(),
            effort: spec.effort.clone(),
        };
        let modes = Modes { runtime: preview.runtime_mode, interaction: preview.interaction_mode };
        Ok(Self {
            client,
            environment,
            agent,
            modes,
            spec,
            task: None,
            following: None,
            next_task: None,
            after: 0,
        })
    }

    /// Resumes the thread of a task. Returns the end of its transcript too.
    pub(super) async fn resume(client: Client, id: String) -> Result<(Self, Vec<Item>)> {
        let find = |task| client.call(GetTask { task, or_child: true, changes_so_far: false });
        let named = find(id).await?;
        let thread = named.child_thread_id.ok_or_else(|| {
            Error::invalid(format!("that task is {}, and has no thread", named.status))
        })?;
        let task = find(thread.to_string()).await?;
        let request = ReadThreadEnd {
            environment: None,
            thread: task.task_id.to_string(),
            through_position: None,
        };
        let end = client.call(request).await?;
        let thread = end.thread;
        let mut conversation = Self {
            environment: task.remote_child.as_ref().map(|remote| remote.label.to_string()),
            agent: AgentChoice {
                provider: only_agent(thread.provider_instance_id)?,
                model: thread.model,
                effort: thread.effort,
            },
            modes: Modes { runtime: thread.runtime_mode, interaction: thread.interaction_mode },
            spec: TaskSpec::default(),
            task: None,
            following: None,
            next_task: None,
            after: end.items.last().map_or(0, |item| item.position),
            client,
        };
        if !task.status.is_final() {
            conversation.follow(&task.task_id);
        }
        conversation.task = Some(task);
        Ok((conversation, end.items))
    }

    pub(super) fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    pub(super) fn is_working(&self) -> bool {
        self.following.is_some()
    }

    /// Before the first message: chooses other modes, if the machine would grant them.
    pub(super) async fn start_in(&mut self, modes: Modes) -> Result<()> {
        let mut spec = self.first_task();
        (spec.asked.runtime, spec.asked.interaction) =
            (Some(modes.runtime), Some(modes.interaction));
        *self = Self::new(self.client.clone(), self.environment.clone(), spec).await?;
        Ok(())
    }

    pub(super) async fn configure(&mut self, agent: AgentChoice) -> Result<()> {
        let AgentChoice { provider, model, effort } = agent.clone();
        let provider = Some(provider.to_string());
        let Some(task) = &self.task else {
            let spec = TaskSpec { provider, model, effort, ..self.spec.clone() };
            *self = Self::new(self.client.clone(), self.environment.clone(), spec).await?;
            return Ok(());
        };
        let thread = task.task_id.to_string();
        let request = ConfigureThread { thread, provider, model, effort, ..Default::default() };
        self.client.call(request).await.map(|_| self.agent = agent)
    }

    /// What its machine offers, and of that its own provider. That may be started for a moment to learn its models.
    pub(super) async fn offer(
        &mut self,
        with_models: bool,
    ) -> Result<(Capabilities, Option<Provider>)> {
        let models_of = with_models.then(|| self.agent.provider.to_string());
        let offered = self
            .client
            .call(GetCapabilities { environment: self.environment.clone(), models_of })
            .await?;
        let own = offered
            .providers
            .iter()
            .find(|own| own.provider_instance_id == self.agent.provider)
            .cloned();
        Ok((offered, own))
    }

    /// Begins a turn, or steers the one under way if its agent takes that. Returns what its sender should know.
    pub(super) async fn say(
        &mut self,
        Message { text, files, proceed }: Message,
    ) -> Result<Option<String>> {
        let unsynced = text.strip_prefix(NO_SYNC).map(|rest| rest.trim_start().to_owned());
        let (syncs, message) = (unsynced.is_none(), unsynced.unwrap_or(text));
        let Some(task) = &self.task else {
            let brief = TaskSpec { message, ..self.first_task() };
            let request = Delegate {
                environment: self.environment.clone(),
                brief,
                files,
                ..Delegate::default()
            };
            let task = self.client.call(request).await?;
            self.follow(&task.task_id);
            return Ok(self
                .task
                .insert(task)
                .sent
                .as_ref()
                .and_then(super::changes::describe_sent));
        };
        let (current, in_worktree) = (task.task_id.clone(), task.in_worktree);
        let steers = self.is_working()
            && !proceed
            && self.offer(false).await.is_ok_and(|(_, own)| own.is_some_and(|own| own.steer));
        let mode = if steers { SendMode::Steer } else { SendMode::Auto };
        let (target, sync) = (current.to_string(), syncs && in_worktree && !steers);
        let request = SendMessage {
            environment: None,
            target,
            message,
            mode,
            key: None,
            files,
            sync,
            proceed,
        };
        let sent = self.client.call(request).await?;
        if proceed {
            self.modes.interaction = InteractionMode::Default;
        }
        let id = sent.task_id.ok_or_else(|| {
            Error::invalid("you did not delegate that thread").after("the message was sent")
        })?;
        if !self.is_working() {
            self.follow(&id);
        } else if id != current {
            self.next_task = Some(id);
        } else if !steers {
            return Ok(Some("The agent gets that message after this turn.".to_owned()));
        }
        Ok(sent.note)
    }

    /// More of the turn under way. Dropping the future loses nothing. After an error, the turn is no longer followed.
    pub(super) async fn next(&mut self) -> Result<TaskProgress> {
        let progress = loop {
            let Some(following) = &mut self.following else { return std::future::pending().await };
            match following.next().await {
                Ok(progress) => break progress,
                Err(error) if self.client.comes_back_after(&error).await => {}
                Err(error) => {
                    self.following = None;
                    return Err(error);
                }
            }
        };
        self.after = progress.items.last().map_or(self.after, |item| item.position);
        let Some(task) = &progress.task else { return Ok(progress) };
        if let Some((runtime, interaction)) = task.runtime_mode.zip(task.interaction_mode) {
            self.modes = Modes { runtime, interaction };
        }
        if task.status.is_final() {
            self.following = None;
            self.next_task.take().inspect(|id| self.follow(id));
        }
        self.task = Some(task.clone());
        Ok(progress)
    }

    pub(super) async fn stop(&mut self) -> Result<()> {
        let Some(task) = &self.task else { return Ok(()) };
        let target =
            task.child_thread_id.as_ref().map_or(task.task_id.to_string(), ToString::to_string);
        self.client
            .call(Stop { environment: None, target, reason: None, key: None })
            .await
            .map(drop)
    }

    fn first_task(&self) -> TaskSpec {
        TaskSpec { provider: Some(self.agent.provider.to_string()), ..self.spec.clone() }
    }

    fn follow(&mut self, task: &TaskId) {
        let request = FollowTask {
            task: task.to_string(),
            after_position: self.after,
            without_output: false,
            paced: false,
        };
        self.following = Some(AttachedTask::follow(&self.client, request));
    }
}

fn only_agent(provider: ProviderId) -> Result<ProviderId> {
    match provider.is_shell() {
        true => Err(Error::invalid("a conversation needs an agent, but the provider is the shell")
            .help("use `envlink exec -t`")),
        false => Ok(provider),
    }
}

/// Why a turn that has ended did not complete.
pub(super) fn failure_of(task: &Task) -> Option<Error> {
    let note = task.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
    let error = task
        .error
        .clone()
        .unwrap_or_else(|| Error::invalid(format!("the turn is {}{note}", task.status)));
    let help = error.help.as_ref().map(|help| {
        help.replace(
            "send the message without syncing",
            &format!("begin the message with {NO_SYNC} to leave your edits here"),
        )
    });
    (task.status != envlink_lifecycle::Status::Completed).then_some(Error { help, ..error })
}
