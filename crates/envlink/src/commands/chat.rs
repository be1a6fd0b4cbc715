//! `chat`.

mod terminal;

use std::path::PathBuf;
use std::time::Instant;

use envlink_api::{Task, TaskProgress};
use envlink_client::Client;
use envlink_lifecycle::{self as lifecycle, Item, ItemKind};
use envlink_platform::Home;
use envlink_policy::{Error, InteractionMode, Result, words};

use self::terminal::{Input, Terminal};
use super::changes::Found;
use super::conversation::{AgentChoice, Conversation, Message, NO_SYNC, failure_of};
use super::items::progress_line;
use super::models;
use super::prompt::Open;
use super::start::{AgentOptions, PlaceOptions};
use crate::input;
use crate::output::{self, Exit, Output};

const HELP: &str = "\
What you type while the agent works steers it, or waits for its next turn.
  /diff, /apply       show its changes, or merge them into your working tree
  /proceed [MESSAGE]  leave plan mode, and carry out the plan
  /attach FILE        send a file or an image with the next message
  /model [NAME], /effort LEVEL, /provider NAME
  /nosync MESSAGE     send a message without your newer edits
  //NAME              send one of the agent's own commands
  /stop or Ctrl-C     stop the turn
  /quit or Ctrl-D     quit; a running turn continues";

/// How many of a thread's messages are shown again when it is resumed.
const RECALLED_MESSAGES: usize = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  envlink chat --on box
  envlink chat 3f9a

Each turn also sends your latest edits. /help lists what you can type.")]
pub(crate) struct Chat {
    /// A task or thread to resume
    #[arg(conflicts_with_all = ["AgentOptions", "PlaceOptions"])]
    id: Option<String>,
    #[command(flatten)]
    agent: AgentOptions,
    /// The machine to run it on [default: this one]
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
    #[command(flatten)]
    place: PlaceOptions,
}

struct Session<'a> {
    home: &'a Home,
    conversation: Conversation,
    terminal: Terminal,
    /// What the task waits for, and since when that has been on the screen.
    open: Option<(Open, Instant)>,
    /// The id of the latest such request, which an update may still show after its answer.
    shown: Option<String>,
    note: Option<String>,
    files: Vec<PathBuf>,
}

impl Chat {
    pub(crate) async fn run(self, home: &Home, client: Client, output: Output) -> Result<Exit> {
        if output.is_json() || !Terminal::is_available() {
            return Err(Error::invalid("a chat needs a terminal")
                .help("in a script, use `envlink run` and `envlink send --follow`"));
        }
        let (conversation, earlier) = match self.id {
            Some(id) => Conversation::resume(client, id).await?,
            None => {
                let (environment, spec) = (self.on, self.place.apply_to(self.agent.into_spec()));
                (Conversation::new(client, environment, spec).await?, Vec::new())
            }
        };
        let (open, shown, note, files) = Default::default();
        let mut session =
            Session { home, conversation, terminal: Terminal::open()?, open, shown, note, files };
        session.greet(earlier);
        session.converse().await;

        let Session { conversation, terminal, .. } = session;
        terminal.close();
        if let Some(task) = conversation.task() {
            let state = if conversation.is_working() { "The agent is still working. " } else { "" };
            output::progress(&format!("{state}`envlink chat {}` resumes this chat.", task.task_id));
        }
        Ok(Exit::Done)
    }
}

impl Session<'_> {
    fn greet(&mut self, earlier: Vec<Item>) {
        let Conversation { agent, environment, modes, .. } = &self.conversation;
        let machine = environment.as_deref().unwrap_or("this machine");
        let plan = if modes.interaction == InteractionMode::Plan { " and plan mode" } else { "" };
        self.terminal.aside(&format!(
            "{} on {machine}, in {}{plan}. /help lists what you can type.",
            agent.provider, modes.runtime
        ));

        let messages =
            earlier.iter().enumerate().filter(|(_, item)| item.kind == ItemKind::Message);
        let first = messages.rev().nth(RECALLED_MESSAGES - 1).map_or(0, |(at, _)| at);
        for item in &earlier[first..] {
            match item.kind {
                ItemKind::Message => self.terminal.recall(&item.text()),
                _ => self.show(item),
            }
        }
        self.conversation.task().cloned().inspect(|task| self.update(task));
    }

    async fn converse(&mut self) {
        loop {
            let done = tokio::select! {
                biased;
                input = self.terminal.read() => match input {
                    Input::End => return,
                    Input::Line(line, _) if line == "/quit" => return,
                    // Meanwhile the editor does not have the terminal, so Ctrl-C is a signal.
                    Input::Line(line, begun) => tokio::select! {
                        done = self.on_line(line, begun) => done,
                        Ok(()) = tokio::signal::ctrl_c() => self.give_up().await,
                    },
                    Input::Interrupt if self.conversation.is_working() => self.conversation.stop().await,
                    Input::Interrupt => {
                        self.terminal.aside("Press Ctrl-D to quit.");
                        Ok(())
                    }
                },
                progress = self.conversation.next() => progress.and_then(|progress| self.on_progress(progress)),
            };
            done.unwrap_or_else(|error| self.terminal.complain(&error));
        }
    }

    async fn give_up(&mut self) -> Result<()> {
        self.terminal.aside("Stopped waiting. The request may still have taken effect.");
        if self.conversation.is_working() { self.conversation.stop().await } else { Ok(()) }
    }

    async fn on_line(&mut self, line: String, begun: Instant) -> Result<()> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
        let is_command =
            word.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic));
        match &mut self.open {
            _ if is_command && word != NO_SYNC => self.on_command(word, rest.trim()).await,
            // It may be the secret, which a message would store.
            Some((open @ Open::Question(..), _)) if !open.can_be_typed() => Err(Error::invalid(
                "that was not sent, because the agent's question must be answered first",
            )
            .help(open.how_to_answer())),
            // What was begun before a request appeared is no answer to it.
            Some((open, since)) if *since < begun && open.can_be_typed() => {
                match open.take(line)? {
                    Some(reply) => {
                        reply
                            .send(&self.conversation.client)
                            .await
                            .inspect_err(|_| self.shown = None)?;
                        self.open = None;
                    }
                    None if matches!(open, Open::Approval(_)) => {
                        self.terminal.aside(&format!("That was not sent. {}", open.line()));
                    }
                    None => self.terminal.aside(&open.line()),
                }
                Ok(())
            }
            _ if line.is_empty() => Ok(()),
            _ => {
                self.say(
                    line.strip_prefix('/').filter(|own| own.starts_with('/')).unwrap_or(&line),
                    false,
                )
                .await
            }
        }
    }

    async fn on_command(&mut self, name: &str, argument: &str) -> Result<()> {
        let (agent, given) = (self.conversation.agent.clone(), Some(argument.to_owned()));
        let text = match (name, argument.is_empty()) {
            ("/help", _) => HELP.to_owned(),
            ("/stop", _) => return self.conversation.stop().await,
            ("/proceed", true) => return self.say(lifecycle::Message::GO_AHEAD, true).await,
            ("/proceed", false) => return self.say(argument, true).await,
            ("/diff", _) => Some(self.changes(true).await?.patch()?)
                .filter(|patch| !patch.is_empty())
                .unwrap_or("It has changed nothing.".into()),
            ("/apply", _) => self.changes(false).await?.apply(self.home, false)?.1,
            ("/attach", false) => self.attach(argument)?,
            ("/model" | "/effort", true) => {
                self.conversation.offer(true).await?.1.iter().map(models::describe).collect()
            }
            ("/model", false) => {
                self.configure(AgentChoice { model: given, effort: None, ..agent }).await?
            }
            ("/effort", false) => self.configure(AgentChoice { effort: given, ..agent }).await?,
            ("/provider", false) => {
                self.configure(AgentChoice {
                    provider: argument.parse()?,
                    model: None,
                    effort: None,
                })
                .await?
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{name} is not a chat command, or needs an argument"
                ))
                .help("/help lists the commands"));
            }
        };
        self.terminal.print(&text);
        Ok(())
    }

    async fn say(&mut self, text: &str, proceed: bool) -> Result<()> {
        if proceed && self.conversation.task().is_none() {
            return Err(Error::invalid("there is no plan yet"));
        }
        let message = Message { text: text.to_owned(), files: self.files.clone(), proceed };
        self.conversation.say(message).await?.inspect(|note| self.terminal.aside(note));
        self.files.clear();
        Ok(())
    }

    /// A terminal quotes the path of a file that is dropped on it.
    fn attach(&mut self, typed: &str) -> Result<String> {
        let unquoted = shlex::split(typed).filter(|words| words.len() == 1).into_iter().flatten();
        let paths =
            input::paths([typed.to_owned()].into_iter().chain(unquoted).map(Into::into).collect());
        let file = paths.into_iter().find(|path| path.is_file());
        self.files.push(file.ok_or_else(|| Error::invalid(format!("{typed} is not a file")))?);
        Ok(format!(
            "The next message will include {}.",
            words::list(self.files.iter().map(|path| path.display()), "and")
        ))
    }

    async fn configure(&mut self, agent: AgentChoice) -> Result<String> {
        self.conversation
            .configure(agent)
            .await
            .map(|()| "That applies from the next turn.".to_owned())
    }

    async fn changes(&mut self, so_far: bool) -> Result<Found> {
        let task =
            self.conversation.task().ok_or_else(|| Error::invalid("there has been no turn yet"))?;
        Found::find(&self.conversation.client, task.task_id.to_string(), so_far).await
    }

    fn on_progress(&mut self, progress: TaskProgress) -> Result<()> {
        progress.items.iter().for_each(|item| self.show(item));
        progress.task.inspect(|task| self.update(task));
        progress.output_error.map_or(Ok(()), Err)
    }

    fn show(&mut self, item: &Item) {
        match item.kind {
            ItemKind::Reply => self.terminal.stream(&item.text()),
            _ => progress_line(item).iter().for_each(|line| self.terminal.aside(line)),
        }
    }

    fn update(&mut self, task: &Task) {
        match Open::of(task) {
            Some(open) if self.shown.replace(open.id()) != Some(open.id()) => self.ask(open),
            Some(_) => {}
            None => self.open.take().iter().for_each(|_| self.terminal.aside("(no longer open)")),
        }
        // The note of a task that waits is written for a parent agent.
        let is_news =
            |note: &String| Open::of(task).is_none() && !note.contains(lifecycle::Task::FETCHING);
        let note = task.note.clone().filter(is_news);
        let failure = failure_of(task).filter(|_| task.status.is_final());
        if note != std::mem::replace(&mut self.note, note.clone()) && failure.is_none() {
            note.inspect(|note| self.terminal.aside(note));
        }
        if task.status.is_final() {
            failure.inspect(|error| self.terminal.complain(error));
            self.terminal.aside(&ending(task));
        }
    }

    fn ask(&mut self, open: Open) {
        let (heading, text) = open.describe();
        let how = match open.can_be_typed() {
            true => Vec::from_iter(open.hint().into_iter().chain([open.line()])).join("\n"),
            false => open.how_to_answer(),
        };
        // In this order, since another thread prints it, and the answer may begin at once.
        self.open = Some((open, Instant::now()));
        self.terminal.attention(heading, &format!("{text}\n{how}"));
    }
}

fn ending(task: &Task) -> String {
    let usage = task.usage.map(|usage| format!(" ({usage})")).unwrap_or_default();
    let next = match task.changes.as_ref().map(|changes| (changes.file_count, &changes.files)) {
        _ if task.interaction_mode == Some(InteractionMode::Plan) => {
            " /proceed carries out the plan.".to_owned()
        }
        Some((1..=5, files)) => {
            format!(" It has changed {}: /diff, /apply.", words::list(files, "and"))
        }
        Some((count @ 6.., _)) => format!(" It has changed {count} files: /diff, /apply."),
        _ => String::new(),
    };
    format!("The turn has ended{usage}.{next}")
}
