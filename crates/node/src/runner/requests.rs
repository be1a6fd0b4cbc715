//! A run's approvals and questions. A person is shown one at a time.

use std::collections::VecDeque;

use envlink_engine::threads::recording;
use envlink_lifecycle::{Answer, ApprovalRequest, EventId, Form, RunCommand};
use envlink_policy::{Result, ThreadId};
use envlink_providers::RunHandle;
use tokio::sync::mpsc;

use crate::asks::Ask;
use crate::node::Node;

/// That of the question from envlink's own tool. A provider's ids begin at 1.
const ASK: EventId = EventId(0);

pub(super) struct Requests {
    node: Node,
    thread: ThreadId,
    /// The next answer is for this one.
    shown: Option<EventId>,
    /// Its provider no longer wants that.
    is_withdrawn: bool,
    queued: VecDeque<(EventId, Request)>,
    held: Option<Answer>,
    asks: mpsc::Receiver<Ask>,
    ask: Option<Ask>,
}

pub(super) enum Request {
    Approval(ApprovalRequest),
    Question(Form),
}

impl Requests {
    pub(super) fn new(node: Node, thread: ThreadId) -> Self {
        let (shown, is_withdrawn, queued, held, ask) = Default::default();
        Self { asks: node.asks.open(&thread), node, thread, shown, is_withdrawn, queued, held, ask }
    }

    pub(super) fn add(&mut self, id: EventId, request: Request) {
        self.queued.push_back((id, request));
    }

    pub(super) fn withdraw(&mut self, id: EventId) {
        self.queued.retain(|(queued, _)| *queued != id);
        self.is_withdrawn |= self.shown == Some(id);
    }

    /// Keeps a question's answer until the run has a slot again.
    pub(super) fn hold(&mut self, answer: Answer) {
        self.held = Some(answer);
    }

    pub(super) fn answer(&mut self, answer: Answer, run: &RunHandle) {
        let answer = self.held.take().unwrap_or(answer);
        match self.shown.take() {
            // A tool that has gone needs none.
            Some(ASK) => drop(self.ask.take().map(|ask| ask.answer.send(answer))),
            Some(id) => run.send(RunCommand::Answer { id, answer }),
            None => {}
        }
    }

    /// Resolves when envlink's tool has asked, or given up. Dropping the future loses nothing.
    pub(super) async fn hear_tool(&mut self) {
        match &mut self.ask {
            Some(ask) => {
                ask.given_up.cancelled().await;
                // If the answer is on its way, this is not heard again.
                ask.given_up = Default::default();
                self.withdraw(ASK);
                self.ask.take_if(|_| self.shown != Some(ASK));
            }
            None => {
                let Some(ask) = self.asks.recv().await else { return std::future::pending().await };
                self.add(ASK, Request::Question(ask.form.clone()));
                self.ask = Some(ask);
            }
        }
    }

    /// Closes what has been withdrawn, and opens the next.
    pub(super) async fn show_next(&mut self, run: &RunHandle) -> Result<()> {
        if std::mem::take(&mut self.is_withdrawn) {
            let thread = self.thread.clone();
            // Otherwise its answer is on the way, and must not be taken for the next request's.
            if self.node.write(move |txn| recording::withdraw(txn, &thread)).await?
                && self.shown.take() == Some(ASK)
            {
                self.ask = None;
            }
        }
        while self.shown.is_none()
            && let Some((id, request)) = self.queued.pop_front()
        {
            let thread = self.thread.clone();
            let opened = self.node.write(move |txn| match request {
                Request::Approval(request) => recording::open_approval(txn, &thread, request),
                Request::Question(form) => {
                    recording::open_question(txn, &thread, form).map(|()| None)
                }
            });
            match opened.await? {
                Some(answer) => run.send(RunCommand::Answer { id, answer }),
                None => self.shown = Some(id),
            }
        }
        Ok(())
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.node.asks.close(&self.thread);
    }
}
