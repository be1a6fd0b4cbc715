//! Commands and their answers on the wire.

use envlink_lifecycle::{Feature, Message, PeerCommand, Receipt, StopTarget, Work};
use envlink_policy::{Relation, Result};
use envlink_proto::v1::{self, answer, order};

use super::wire::{Wire, malformed};
use crate::Part;

impl<W: Default, T: Wire<W>> Wire<W> for Part<T> {
    fn encode(self) -> W {
        match self {
            Self::Known(value) => value.encode(),
            Self::Unknown => W::default(),
        }
    }

    fn decode(wire: W) -> Result<Self> {
        Ok(T::decode(wire).map_or(Self::Unknown, Self::Known))
    }
}

impl Wire<v1::Order> for PeerCommand {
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

required!(PeerCommand = v1::Order);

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
            Self::Start { relation, task_id, spec } => {
                let start = order::Start { task_id: task_id.encode(), brief: spec.encode() };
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
                spec: Wire::decode(brief)?,
            })
        };
        match wire {
            order::Work::Delegate(wire) => start(Relation::Delegated, wire),
            order::Work::Launch(wire) => start(Relation::Launched, wire),
            order::Work::Send(letter) => Message::decode(letter).map(Self::Send),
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
