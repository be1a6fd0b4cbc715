//! Orders going over a link, and the news that comes back.

use envlink_lifecycle::{
    Attachment, Brief, Child, Feature, Hold, Isolation, Letter, Order, Receipt, Report, StopTarget,
    TaskState, Work,
};
use envlink_policy::{Leftover, ObjectId, ProjectName, Relation, Result, TaskId, Terms};
use envlink_proto::v1::{self, answer, order};

use crate::wire::malformed;
use crate::{Greeting, Part, Wire};

messages! {
    Deliver = v1::DeliverRequest { orders: Vec<Part<Order>>, cursor: u64 }
    Answers = v1::Answers { answers: Vec<Result<Receipt>> }

    Upload = v1::UploadRequest { attachment: Attachment, offset: u64, bytes: Vec<u8>, is_code: bool }
    Uploaded = v1::Uploaded { stored: u64 }

    OfferCode = v1::OfferCodeRequest { brief: Brief, commits: Vec<ObjectId>, only_asks: bool }
    CodeOffered = v1::CodeOffered {
        project: Option<ProjectName>,
        isolation: Option<Isolation>,
        known: Vec<ObjectId>,
        differs: bool,
    }
    ImportCode = v1::ImportCodeRequest { brief: Brief, pack: Option<Attachment> }
    FetchChanges = v1::FetchChangesRequest { task_id: TaskId }
    ChangesPiece = v1::ChangesPiece {
        commit: ObjectId,
        note: Option<String>,
        left_behind: Vec<Leftover>,
        left_behind_count: u64,
        bytes: Vec<u8>,
    }
    ConfirmChanges = v1::ConfirmChangesRequest { task_id: TaskId, commit: ObjectId }
    Acknowledged = v1::Acknowledged {}

    Subscribe = v1::SubscribeRequest {
        cursor: u64,
        greeting: Greeting,
        open_tasks: Vec<OpenTask>,
        addresses: Vec<String>,
    }
    OpenTask = v1::OpenTask { task_id: TaskId, revision: u64 }
    News = v1::News {
        opening: Option<Opening>,
        terms: Option<Terms>,
        addresses: Vec<String>,
        events: Vec<Event>,
    }
    Opening = v1::Opening { greeting: Greeting, cursor: u64, unknown_tasks: Vec<TaskId> }
    Event = v1::Event {
        cursor: u64,
        task_id: TaskId,
        state: Option<Part<TaskState>>,
        report: Option<Report>,
    }
}

fields! {
    Letter = v1::Letter { thread, message, mode, hold, attachments }
    Attachment = v1::Attachment { id, name, size, sha256 }
    Hold = v1::Hold { task_id, join, next_task_id }
    Child = v1::Child { thread_id, project, provider, model, modes, limited_by }
    TaskState = v1::TaskState {
        revision, status, child, pending_approval, summary, exit_code, error, note,
        last_activity_at, first_position, last_position,
    }
}

impl Wire<v1::Order> for Order {
    fn encode(self) -> v1::Order {
        let Self { id, claims, work } = self;
        let needs = work.needs().map(|feature| feature.to_string()).collect();
        v1::Order { id: id.encode(), claims: claims.encode(), work: work.encode(), needs }
    }

    fn decode(v1::Order { id, claims, work, needs }: v1::Order) -> Result<Self> {
        needs.iter().try_for_each(|feature| feature.parse::<Feature>().map(drop))?;
        Ok(Self { id: Wire::decode(id)?, claims: Wire::decode(claims)?, work: Wire::decode(work)? })
    }
}

/// The state is only an early copy of an event, so one that cannot be read is left to the event.
impl Wire<v1::Receipt> for Receipt {
    fn encode(self) -> v1::Receipt {
        let Self { thread_id, delivery, task_id, state } = self;
        v1::Receipt {
            thread_id: thread_id.encode(),
            delivery: delivery.encode(),
            task_id: task_id.encode(),
            state: state.encode(),
        }
    }

    fn decode(v1::Receipt { thread_id, delivery, task_id, state }: v1::Receipt) -> Result<Self> {
        Ok(Self {
            thread_id: Wire::decode(thread_id)?,
            delivery: Wire::decode(delivery)?,
            task_id: Wire::decode(task_id)?,
            state: Wire::decode(state).unwrap_or(None),
        })
    }
}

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
