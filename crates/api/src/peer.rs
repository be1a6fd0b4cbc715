//! Orders going over a link, and the news that comes back.

use envlink_lifecycle::{
    Attachment, Brief, Child, Hold, Letter, Order, Receipt, Report, StopTarget, TaskState, Work,
};
use envlink_policy::{ObjectId, ProjectName, Relation, Result, TaskId, Terms};
use envlink_proto::v1::{self, answer, order};

use crate::Wire;
use crate::wire::malformed;

messages! {
    Deliver = v1::DeliverRequest { orders: Vec<Order> }
    Answers = v1::Answers { answers: Vec<Result<Receipt>> }

    Upload = v1::UploadRequest { attachment: Attachment, offset: u64, bytes: Vec<u8>, is_code: bool }
    Uploaded = v1::Uploaded { stored: u64 }

    OfferCode = v1::OfferCodeRequest { brief: Brief, commits: Vec<ObjectId> }
    CodeOffered = v1::CodeOffered { project: Option<ProjectName>, known: Vec<ObjectId>, differs: bool }
    ImportCode = v1::ImportCodeRequest { brief: Brief, pack: Option<Attachment> }
    FetchChanges = v1::FetchChangesRequest { task_id: TaskId }
    ChangesPiece = v1::ChangesPiece { commit: ObjectId, note: Option<String>, bytes: Vec<u8> }
    ConfirmChanges = v1::ConfirmChangesRequest { task_id: TaskId, commit: ObjectId }
    Acknowledged = v1::Acknowledged {}

    Subscribe = v1::SubscribeRequest { cursor: u64 }
    News = v1::News { terms: Option<Terms>, events: Vec<Event> }
    Event = v1::Event {
        cursor: u64,
        task_id: TaskId,
        state: Option<TaskState>,
        report: Option<Report>,
    }
}

fields!(Order = v1::Order { id, claims, work });
fields!(Letter = v1::Letter { thread, message, mode, hold, attachments });
fields!(Attachment = v1::Attachment { id, name, size, sha256 });
fields!(Hold = v1::Hold { task_id, join, next_task_id });
fields!(Receipt = v1::Receipt { thread_id, delivery, task_id, state });
fields!(Child = v1::Child { thread_id, project, provider, model, modes, limited_by });
fields!(
    TaskState = v1::TaskState {
        revision,
        status,
        child,
        pending_approval,
        summary,
        exit_code,
        error,
        note,
        last_activity_at,
        first_position,
        last_position
    }
);

impl Wire<order::Work> for Work {
    fn encode(self) -> order::Work {
        match self {
            Self::Start { relation, task_id, brief } => {
                let start = order::Start { task_id: task_id.encode(), brief: brief.encode() };
                match relation {
                    Relation::Delegated => order::Work::Delegate(start),
                    Relation::Launched => order::Work::Launch(start),
                }
            }
            Self::Send(letter) => order::Work::Send(letter.encode()),
            Self::Stop { target, reason } => {
                let target = match target {
                    StopTarget::Task(id) => order::stop::Target::TaskId(id.encode()),
                    StopTarget::Thread(thread) => order::stop::Target::Thread(thread),
                };
                order::Work::Stop(order::Stop { target: Some(target), reason })
            }
        }
    }

    fn decode(wire: order::Work) -> Result<Self> {
        let start = |relation, order::Start { task_id, brief }| {
            Ok(Self::Start {
                relation,
                task_id: Wire::decode(task_id)?,
                brief: Wire::decode(brief)?,
            })
        };
        match wire {
            order::Work::Delegate(wire) => start(Relation::Delegated, wire),
            order::Work::Launch(wire) => start(Relation::Launched, wire),
            order::Work::Send(letter) => Letter::decode(letter).map(Self::Send),
            order::Work::Stop(order::Stop { target, reason }) => {
                let target = match target.ok_or_else(|| malformed("target"))? {
                    order::stop::Target::TaskId(id) => StopTarget::Task(Wire::decode(id)?),
                    order::stop::Target::Thread(thread) => StopTarget::Thread(thread),
                };
                Ok(Self::Stop { target, reason })
            }
        }
    }
}
required!(Work = order::Work);

impl Wire<v1::Answer> for Result<Receipt> {
    fn encode(self) -> v1::Answer {
        let verdict = match self {
            Ok(receipt) => answer::Verdict::Receipt(receipt.encode()),
            Err(error) => answer::Verdict::Refusal(error.encode()),
        };
        v1::Answer { verdict: Some(verdict) }
    }

    fn decode(wire: v1::Answer) -> Result<Self> {
        match wire.verdict.ok_or_else(|| malformed("verdict"))? {
            answer::Verdict::Receipt(receipt) => Wire::decode(receipt).map(Ok),
            answer::Verdict::Refusal(error) => Wire::decode(error).map(Err),
        }
    }
}
