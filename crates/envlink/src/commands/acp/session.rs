//! One of the editor's sessions: opening it, and serving its requests.

use agent_client_protocol::v1::Responder;
use envlink_api::{GetCapabilities, ReadThread};
use envlink_client::Client;
use envlink_lifecycle::{Position, TaskSpec};
use envlink_platform::Home;
use envlink_policy::{Error, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::editor::{Editor, respond};
use super::saved::Saved;
use super::updates;
use crate::commands::conversation::{Conversation, NO_SYNC};

pub(super) struct Opening {
    pub(super) home: Home,
    pub(super) client: Client,
    pub(super) editor: Editor,
    pub(super) environment: Option<String>,
    pub(super) spec: TaskSpec,
    pub(super) is_new: bool,
}

/// Each request has its parameters.
pub(super) enum Command {
    Prompt(Value, Responder),
    Pick(Value, Responder),
    Cancel,
}

pub(super) struct Session {
    pub(super) home: Home,
    pub(super) editor: Editor,
    pub(super) conversation: Conversation,
    pub(super) commands: mpsc::UnboundedReceiver<Command>,
    /// The picker has left plan mode, which the thread does with its next message.
    pub(super) proceeds: bool,
    /// When the turn began, the working tree lacked changes that the agent had made.
    pub(super) has_left_changes: bool,
    /// The machine, as the editor's command names it.
    environment: Option<String>,
}

impl Session {
    pub(super) async fn serve(
        opening: Opening,
        responder: Responder,
        commands: mpsc::UnboundedReceiver<Command>,
    ) {
        let mut session = match Self::open(opening, commands).await {
            Ok(session) => session,
            Err(error) => return respond(responder, Err(error)),
        };
        let mut opened = session.pickers().await;
        opened["sessionId"] = session.editor.session.as_str().into();
        respond(responder, Ok(opened));
        let command = json!({ "name": &NO_SYNC[1..], "description": "Send a message without your newer edits", "input": { "hint": "message" } });
        session.editor.update(
            json!({ "sessionUpdate": "available_commands_update", "availableCommands": [command] }),
        );

        while let Some(command) = session.commands.recv().await {
            match command {
                Command::Prompt(params, responder) => {
                    respond(responder, session.take_turn(&params["prompt"]).await)
                }
                Command::Pick(params, responder) => respond(responder, session.pick(&params).await),
                Command::Cancel if session.conversation.is_working() => {
                    session
                        .conversation
                        .stop()
                        .await
                        .unwrap_or_else(|error| session.editor.tell(&error.to_string()));
                }
                Command::Cancel => {}
            }
        }
    }

    async fn open(opening: Opening, commands: mpsc::UnboundedReceiver<Command>) -> Result<Self> {
        let Opening { home, client, editor, environment, spec, is_new } = opening;
        let own = client.call(GetCapabilities { environment: None, models_of: None }).await?;
        if own.parent_thread_id.is_some() {
            return Err(Error::denied(
                "`envlink acp` is for a person's editor, and cannot run inside a thread",
            )
            .help("use envlink's MCP tools, such as delegate_task"));
        }
        let conversation = if is_new {
            Conversation::new(client, environment.clone(), spec).await?
        } else {
            let saved = Saved::read(&home, &editor.session)?;
            if saved.folder != editor.folder {
                return Err(Error::invalid(format!(
                    "that session belongs to the folder {}",
                    saved.folder.display()
                )));
            }
            let (conversation, end) =
                Conversation::resume(client.clone(), saved.task.clone()).await?;
            replay(&client, &editor, saved.task, end.last().map_or(0, |item| item.position))
                .await?;
            if conversation.is_working() {
                editor.tell("The agent is still working. Send a message to follow its turn again.");
            }
            conversation
        };
        let (proceeds, has_left_changes) = (false, false);
        let session =
            Self { home, editor, conversation, commands, proceeds, has_left_changes, environment };
        session.tell_unapplied();
        Ok(session)
    }

    pub(super) fn save(&self) -> Result<()> {
        let Some(task) = self.conversation.task() else { return Ok(()) };
        let (folder, environment) = (self.editor.folder.clone(), self.environment.clone());
        Saved { folder, environment, task: task.task_id.to_string() }
            .write(&self.home, &self.editor.session)
    }
}

async fn replay(client: &Client, editor: &Editor, task: String, through: Position) -> Result<()> {
    let mut after_position = 0;
    while after_position < through {
        let request =
            ReadThread { environment: None, thread: task.clone(), after_position, limit: None };
        let page = client.call(request).await?;
        let items = page.items.iter().filter(|item| item.position <= through);
        items
            .filter_map(|item| updates::of_history(item, &editor.folder))
            .for_each(|update| editor.update(update));
        after_position =
            page.next_position.filter(|next| *next > after_position).unwrap_or(through);
    }
    Ok(())
}
