//! What a caller may do to a thread that already exists.

use crate::text::quoted;
use crate::{
    Actor, Answerer, Caller, Code, Error, ForwardPermit, Host, InteractionMode, LinkRef, Offer,
    Result, RuntimeMode, Source, ThreadFacts, ThreadRef, escalation, forward_read, limits,
};

/// A caller's access to a thread on this machine.
#[derive(Debug, Clone, Copy)]
pub struct Reach<'a> {
    pub actor: &'a Actor,
    pub host: &'a Host,
    pub target: &'a ThreadFacts,
    /// The caller's record of having delegated the target exists.
    pub has_task: bool,
    /// The target descends from the caller by delegation, at any depth.
    pub is_ancestor: bool,
}

/// Permission to give the target a message as its input.
#[derive(Debug)]
pub struct SendPermit {
    sender: Option<ThreadRef>,
}

impl SendPermit {
    pub fn sender(&self) -> Option<&ThreadRef> {
        self.sender.as_ref()
    }
}

/// How a send that is allowed reaches its target.
#[derive(Debug)]
pub enum SendAs {
    Message(SendPermit),
    /// Quoted as the sender's output, never as the target's input.
    Report,
}

/// Permission to stop the target and everything below it.
#[derive(Debug)]
pub struct StopPermit(());

/// Permission to give the target's command its input.
#[derive(Debug)]
pub struct InputPermit(());

/// Permission to move the target to another provider or model, at its existing modes.
#[derive(Debug)]
pub struct ConfigurePermit(());

/// Permission to answer one of the target's approvals.
#[derive(Debug)]
pub struct AnswerPermit(());

impl Reach<'_> {
    /// What a caller may not see answers as not found.
    pub fn read(&self) -> Result<()> {
        if self.actor.sees_thread(self.target) || self.is_own_work() {
            return Ok(());
        }
        Err(Error::no_thread(self.target.id.as_str()))
    }

    /// `reportable` says that the text may be quoted instead: it is neither a steer, a restart nor
    /// a slash command.
    pub fn send(&self, reportable: bool) -> Result<SendAs> {
        if self.target.provider.is_shell() {
            self.actor.may_direct("send commands")?;
        }
        let as_message = self.read().and_then(|()| self.change("send to"));
        match as_message {
            Ok(()) => Ok(SendAs::Message(SendPermit { sender: self.actor.thread_ref(self.host) })),
            Err(_) if reportable && self.targets_starter() => {
                self.actor.may_write().map(|()| SendAs::Report)
            }
            Err(error) => Err(error),
        }
    }

    /// Input can make a command do anything, so only the caller that asked for the command gives it,
    /// and only while it could ask for that command again.
    pub fn give_input(&self) -> Result<InputPermit> {
        self.read()?;
        if !self.has_task {
            return Err(Error::not_its_caller());
        }
        self.change("give input to").map(|()| InputPermit(()))
    }

    pub fn stop(&self) -> Result<StopPermit> {
        // Stopping widens nothing, so anyone may stop work that they started, whatever their mode.
        if !(self.is_ancestor || self.has_task) {
            self.read()?;
            self.change("interrupt")?;
        }
        Ok(StopPermit(()))
    }

    /// `offer` is that of the provider to move to.
    pub fn configure(&self, offer: &Offer) -> Result<ConfigurePermit> {
        self.read()?;
        self.change("configure")?;
        self.actor.may_direct("configure a thread")?;
        if self.target.provider.is_shell() != offer.provider.is_shell() {
            return Err(Error::invalid("a thread cannot switch between shell and an agent")
                .help("start a new task on that provider"));
        }
        offer.exactly(self.target.modes.runtime)?;
        offer.keeps(self.target.modes.interaction)?;
        Ok(ConfigurePermit(()))
    }

    /// Approvals are for people: the owner here, or the owner of the calling machine if the grant
    /// says so.
    pub fn answer(&self) -> Result<AnswerPermit> {
        match self.actor {
            Actor::Link { guest, claims } if claims.thread_id.is_none() => {
                self.read()?;
                self.actor.may_write()?;
                if self.actor.shares_origin(self.target)
                    && guest.grant.approvals == Answerer::Caller
                {
                    return Ok(AnswerPermit(()));
                }
                Err(Error::denied("only that machine's owner may answer its approvals").help(format!(
                    "answer it there, or have its owner run `envlink access {} --approvals caller`",
                    guest.peer.label
                )))
            }
            actor => actor.person("answer approvals").map(|()| AnswerPermit(())),
        }
    }

    /// Passes a peer's answer on over `link`, where a task of the target's waits for it. The next machine
    /// hears whose answer it is, and takes it only for work that came from there.
    pub fn pass_answer(&self, link: &LinkRef) -> Result<ForwardPermit> {
        self.answer().and_then(|_| self.pass_on(link))
    }

    /// An answer to a question is input, so whoever may send to the target may give it.
    pub fn answer_question(&self) -> Result<SendPermit> {
        self.read()?;
        self.change("answer").map(|()| SendPermit { sender: self.actor.thread_ref(self.host) })
    }

    /// As [`Self::pass_answer`], for a question.
    pub fn pass_answer_to_question(&self, link: &LinkRef) -> Result<ForwardPermit> {
        self.answer_question().and_then(|_| self.pass_on(link))
    }

    fn pass_on(&self, link: &LinkRef) -> Result<ForwardPermit> {
        let mut claims = forward_read(self.actor, link)?.into_claims();
        claims.path.splice(..0, self.actor.guest().map(|guest| guest.peer.clone()));
        limits::DEPTH.check(claims.path.len())?;
        Ok(ForwardPermit(claims))
    }

    /// The rule for every change: the target's modes lie within the caller's.
    fn change(&self, act: &str) -> Result<()> {
        self.actor.may_write()?;
        if self.actor.guest().is_some() && !self.actor.shares_origin(self.target) {
            return Err(Error::denied(format!(
                "a link cannot {act} a thread that it did not start"
            )));
        }
        if self.actor.needs_sandbox() && !self.target.sandboxed {
            return Err(Error::denied(format!(
                "cannot {act} a thread that is outside the sandbox"
            ))
            .help("start a new task"));
        }
        let claims = self.actor.claims();
        let mut exceeded = claims.ceilings.below(self.runs_in());
        // A parent keeps control of its child after its own mode is lowered. Links' ceilings still
        // apply.
        exceeded.retain(|limit| limit.source != Source::ParentThread || !self.is_parent());
        if !exceeded.is_empty() {
            return Err(escalation::of_reach(act, self.runs_in(), exceeded));
        }
        if claims.interaction == InteractionMode::Plan
            && self.target.modes.interaction != InteractionMode::Plan
        {
            return Err(escalation::out_of_plan(&format!("it cannot {act} a thread that is not")));
        }
        Ok(())
    }

    /// The broadest mode that the target's next run can have. That run is lowered to the current
    /// ceilings, so they need no refusal here.
    fn runs_in(&self) -> RuntimeMode {
        let link = self.actor.guest().and_then(|guest| guest.grant.access.mode());
        let held = [link, self.host.max_runtime_mode].into_iter().flatten();
        held.fold(self.target.modes.runtime, Ord::min)
    }

    fn is_parent(&self) -> bool {
        let parent = &self.target.lineage.delegated_from;
        self.has_task && parent.is_some() && *parent == self.actor.thread_ref(self.host)
    }

    /// Whether the target is the caller's own work, which it can see in any project. A link's grant
    /// still applies.
    fn is_own_work(&self) -> bool {
        self.actor.grant_lets_see(self.target) && (self.has_task || self.is_ancestor)
    }

    fn targets_starter(&self) -> bool {
        let Actor::Thread { thread, .. } = self.actor else { return false };
        thread.lineage.starter().is_some_and(|starter| {
            starter.environment_id == self.host.environment_id
                && starter.thread_id == self.target.id
        })
    }
}

impl Actor {
    /// A task is for its caller, that caller's ancestors and the owner to see and to cancel.
    pub fn reach_task(&self, caller: &Caller, is_ancestor: bool) -> Option<StopPermit> {
        let own = is_ancestor || self.caller() == *caller;
        (own || self.is_person()).then_some(StopPermit(()))
    }
}

impl Error {
    pub fn not_its_caller() -> Self {
        Self::denied("only the caller that started a command may give it input")
            .help("to see its output, follow the task")
    }

    /// The same words whether the thread is not there or not for the caller to see.
    pub fn no_thread(id: &str) -> Self {
        Self::new(Code::ThreadNotFound, format!("there is no thread {}", quoted(id)))
            .help("list the threads to see their ids")
    }
}
