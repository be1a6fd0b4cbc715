//! One turn with an agent: the prompt, the reply, and every request for permission between them.

use std::time::Duration;

use envlink_policy::text::one_line;
use envlink_policy::{InteractionMode, Modes, limits};
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use serde_json::Value;
use tokio::sync::oneshot;

use crate::acp::{Message, Permission, Stop};
use crate::action::Action;
use crate::agent::Agent;
use crate::driver::{Aside, Posture};
use crate::failure::Failure;
use crate::folder::Folder;
use crate::judge::{Verdict, judge};
use crate::reply::Reply;
use crate::{Answer, Event, Reins};

/// How long an agent gets to wind up a cancelled prompt and save its conversation.
const TO_CANCEL: Duration = Duration::from_secs(2);
/// Nobody reads more than this before answering.
const MOST_OPEN_QUESTIONS: usize = 64;
/// How often an agent that stops at a rejection is prompted again with no person involved.
const MOST_NUDGES: usize = 8;
const LONGEST_TITLE: usize = 200;

const PLAN_BRIEFING: &str = "You are in plan mode. Read what you need, but edit nothing and run \
                             no commands: they would be rejected. Reply with your plan or answer.";

#[derive(Debug)]
pub(crate) enum Outcome {
    Completed,
    /// The agent would not go on without this, which it was denied.
    Denied(String),
    Failed(Failure),
    Stopped,
    /// The thread's mode is now narrower than the one that the process was set up for.
    Narrowed,
}

pub(crate) struct Exchange<'a> {
    agent: &'a mut Agent,
    reins: &'a Reins,
    folder: Folder,
    reply: Reply,
    questions: FuturesUnordered<BoxFuture<'static, Answered>>,
    round: Round,
}

struct Answered {
    title: String,
    permission: Permission,
    answer: Option<Answer>,
}

/// What has happened since the latest prompt.
#[derive(Default)]
struct Round {
    /// What people said as they denied things. ACP can carry that only in another prompt.
    reasons: Vec<String>,
    rejection: Option<Rejection>,
    /// The agent has said something since that rejection.
    went_on: bool,
    /// The agent has signalled a failure, perhaps with its reason.
    failing: Option<Option<String>>,
}

struct Rejection {
    title: String,
    /// The node's reason, if no person was asked.
    rule: Option<&'static str>,
}

impl<'a> Exchange<'a> {
    pub(crate) fn new(agent: &'a mut Agent, reins: &'a Reins) -> Self {
        let folder = Folder::of_thread(&agent.setup.turn, &agent.setup.provider.home);
        let (reply, questions, round) = Default::default();
        Self { agent, reins, folder, reply, questions, round }
    }

    pub(crate) async fn run(mut self, prompt: &str) -> Outcome {
        let outcome = self.converse(prompt).await;
        if matches!(outcome, Outcome::Stopped | Outcome::Narrowed) {
            self.cancel().await;
        }
        self.reply.flush(self.reins).await;
        outcome
    }

    async fn converse(&mut self, prompt: &str) -> Outcome {
        let Some(mut prompt) = self.first_prompt(prompt).await else { return Outcome::Stopped };
        let mut nudges = 0;
        loop {
            let stop = match self.follow(prompt).await {
                Ok(stop) => stop,
                Err(outcome) => return outcome,
            };
            if let Some(failure) = self.hidden_failure() {
                return Outcome::Failed(failure);
            }
            let Round { reasons, rejection, went_on, .. } = std::mem::take(&mut self.round);
            let halted =
                stop == Stop::Cancelled || self.agent.setup.driver.halts_on_rejection && !went_on;
            prompt = match (rejection.filter(|_| halted), stop) {
                _ if !reasons.is_empty() => reasons.join("\n\n"),
                (Some(Rejection { title, rule: Some(rule) }), _) if nudges < MOST_NUDGES => {
                    nudges += 1;
                    format!("Your request ({title}) was rejected: {rule}. Carry on without it.")
                }
                (Some(Rejection { title, .. }), _) => return Outcome::Denied(title),
                (None, Stop::Finished) => return Outcome::Completed,
                (None, Stop::Cancelled) => return gave_up("it cancelled its own turn"),
                (None, Stop::Short(reason)) => return gave_up(reason),
            };
            self.questions.clear();
            self.reply.end_paragraph(self.reins).await;
        }
    }

    /// The prompt, after what the agent must know first. `None` if the turn is stopped meanwhile.
    async fn first_prompt(&mut self, prompt: &str) -> Option<String> {
        let mut parts = Vec::new();
        if self.agent.conversation.is_new {
            let (reply, handover) = oneshot::channel();
            self.reins.tell(Event::Handover(reply)).await;
            parts.extend(self.reins.stop.run_until_cancelled(handover).await?.ok());
            self.reins.tell(Event::Conversation(self.agent.conversation.id.clone())).await;
            self.agent.conversation.is_new = false;
        }
        if self.agent.setup.driver.is_known() {
            if self.modes().interaction == InteractionMode::Plan {
                parts.push(PLAN_BRIEFING.to_owned());
            } else if self.agent.setup.posture != Posture::Free
                && prompt.trim_start().starts_with('/')
            {
                // An agent runs its own slash commands unasked, and some install or execute things.
                parts.push("The message follows.".to_owned());
            }
        }
        parts.push(prompt.to_owned());
        parts.retain(|part| !part.is_empty());
        Some(parts.join("\n\n"))
    }

    /// Sends one prompt and follows it to its end, unless the turn ends first.
    async fn follow(&mut self, prompt: String) -> Result<Stop, Outcome> {
        let mut modes = self.reins.modes.clone();
        let (driver, posture) = (self.agent.setup.driver, self.agent.setup.posture);
        let narrowed = async {
            if modes.wait_for(|modes| driver.posture(*modes) < posture).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::pin!(narrowed);
        let mut unsent = Some(prompt);
        loop {
            tokio::select! {
                biased;
                () = self.reins.stop.cancelled() => return Err(Outcome::Stopped),
                () = &mut narrowed => return Err(Outcome::Narrowed),
                Some(prompt) = async { unsent.take() } => {
                    self.agent.connection.prompt(&self.agent.conversation.id, prompt);
                }
                Some(answered) = self.questions.next() => self.pass_on(answered),
                () = self.reply.due() => self.reply.flush(self.reins).await,
                message = self.agent.connection.next() => {
                    if let Some(ended) = self.hear(message).await {
                        return ended.map_err(Outcome::Failed);
                    }
                }
            }
        }
    }

    /// Returns how the prompt ended, if it did.
    async fn hear(&mut self, message: Message) -> Option<Result<Stop, Failure>> {
        match message {
            Message::Text { text, meta } => self.hear_text(&text, &meta).await,
            Message::Aside(meta) => self.hear_text("", &meta).await,
            Message::Tool(action) => {
                let title = (self.agent.setup.driver.clarify)(*action).headline();
                self.reply.interrupt();
                self.tell(Event::Tool(one_line(&title, LONGEST_TITLE))).await;
            }
            Message::Permission(action, permission) => {
                self.consider((self.agent.setup.driver.clarify)(*action), permission).await;
            }
            Message::Mode(mode) => {
                let kept = self.agent.mode.filter(|_| self.agent.setup.posture == Posture::Asking);
                if let Some(kept) = kept.filter(|kept| *kept != mode) {
                    let how =
                        format!("left its mode {kept} for {}", one_line(&mode, LONGEST_TITLE));
                    return Some(Err(Failure::Misbehaved(how)));
                }
            }
            Message::Ended(ended) => return Some(ended),
        }
        None
    }

    async fn hear_text(&mut self, text: &str, meta: &Value) {
        let driver = self.agent.setup.driver;
        let greeting =
            driver.greeting.and_then(|place| self.agent.conversation.meta.pointer(place));
        match (driver.aside)(text, meta) {
            Some(Aside::Failing(reason)) => self.round.failing = Some(reason),
            Some(Aside::Recovered) => self.round.failing = None,
            Some(Aside::Noise) => {}
            None if text.is_empty() || greeting.is_some_and(|greeting| greeting == text) => {}
            None => {
                self.round.went_on = true;
                self.reply.push(text, self.reins).await;
            }
        }
    }

    async fn consider(&mut self, mut action: Action, permission: Permission) {
        let title = one_line(&action.headline(), LONGEST_TITLE);
        let rule = match judge(&action, self.modes(), &self.folder, &self.agent.setup.server()) {
            Verdict::Reject(rule) => rule,
            _ if !permission.can_allow() => "it could only be allowed for good, and not just once",
            Verdict::Allow => return permission.allow(),
            Verdict::Ask if self.questions.len() >= MOST_OPEN_QUESTIONS => {
                "too many requests are waiting for an answer"
            }
            Verdict::Ask => {
                if self.agent.setup.turn.for_guest {
                    action.conceal_outside(&self.folder);
                }
                let question = action.question(&self.folder);
                // A question is never put in part.
                if question.detail.len() <= limits::APPROVAL_BYTES {
                    let (reply, answer) = oneshot::channel();
                    self.questions.push(Box::pin(async {
                        Answered { title, permission, answer: answer.await.ok() }
                    }));
                    return self.tell(Event::Question(question, reply)).await;
                }
                "it is too long to show to a person"
            }
        };
        self.tell(Event::Note(format!("rejected {title}: {rule}"))).await;
        self.reject(permission, Rejection { title, rule: Some(rule) });
    }

    fn pass_on(&mut self, Answered { title, permission, answer }: Answered) {
        match answer {
            Some(Answer::Allow) => return permission.allow(),
            Some(Answer::Deny { message: Some(reason) }) => self.round.reasons.push(format!(
                "The user denied your request ({title}) and said: {reason}\nCarry on accordingly."
            )),
            Some(Answer::Deny { message: None }) | None => {}
        }
        self.reject(permission, Rejection { title, rule: None });
    }

    fn reject(&mut self, permission: Permission, rejection: Rejection) {
        permission.reject();
        self.round.rejection = Some(rejection);
        self.round.went_on = false;
    }

    /// The failure behind a prompt that was said to have ended well.
    fn hidden_failure(&mut self) -> Option<Failure> {
        let last_words @ [last_line, _] = self.reply.last_words();
        match self.round.failing.take() {
            Some(reason) => Some(Failure::Reported(reason.unwrap_or_else(|| last_line.to_owned()))),
            // A known agent signals its failures, so its model is free to quote any error.
            None if self.agent.setup.driver.is_known() => None,
            None => last_words.into_iter().find_map(Failure::in_last_words),
        }
    }

    async fn cancel(&mut self) {
        let Agent { connection, conversation, .. } = &mut *self.agent;
        connection.cancel(&conversation.id);
        self.questions.clear();
        let wound_up = async { while !matches!(connection.next().await, Message::Ended(_)) {} };
        // Its process is ended next, whether it has finished or not.
        let _ = tokio::time::timeout(TO_CANCEL, wound_up).await;
    }

    /// Tells the node of something, after the text that came before it.
    async fn tell(&mut self, event: Event) {
        self.reply.flush(self.reins).await;
        self.reins.tell(event).await;
    }

    fn modes(&self) -> Modes {
        *self.reins.modes.borrow()
    }
}

fn gave_up(reason: &str) -> Outcome {
    Outcome::Failed(Failure::Misbehaved(format!("stopped before it had finished: {reason}")))
}
