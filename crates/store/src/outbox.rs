//! The orders that a link has yet to answer.

use envlink_lifecycle::Order;
use envlink_policy::{EnvironmentId, OrderId, TaskId, ThreadId};
use jiff::Timestamp;

use crate::Result;
use crate::sql::{Json, Sql, json, parsed, size};

pub struct Outbox<'a>(pub(crate) &'a Sql);

/// The two ends of a link's outbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backlog {
    /// In whole seconds.
    pub oldest_queued_at: Timestamp,
    pub newest_is_sent: bool,
}

impl Outbox<'_> {
    /// With `sent`, it counts as sent from the start.
    pub fn add(
        &self,
        link: &EnvironmentId,
        order: &Order,
        sent: bool,
        now: Timestamp,
    ) -> Result<()> {
        let opens = order.work.opens().map(TaskId::as_str);
        let (subject, loading) = (order.work.subject(), order.work.has_cargo());
        self.0.write(
            "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                order.id.as_str(),
                link.as_str(),
                opens,
                subject,
                loading,
                sent,
                now.as_second(),
                Json(order),
            ),
        )
    }

    /// The oldest orders, up to `count` and about `bytes` of them. They count as sent from now on.
    /// One whose files are still loading stays, and so do later ones for its thread or task.
    pub fn take(&self, link: &EnvironmentId, count: u32, bytes: usize) -> Result<Vec<Order>> {
        let found: Vec<(Order, bool)> = self.0.rows_within(
            "SELECT record, sent FROM outbox AS this WHERE link = ?1 AND NOT loading AND NOT EXISTS
                 (SELECT 1 FROM outbox WHERE link = ?1 AND loading AND seq < this.seq AND this.subject IN (subject, opens))
             ORDER BY seq LIMIT ?2",
            (link.as_str(), count),
            bytes,
            |row| Ok(((json(row, 0)?, row.get(1)?), size(row, 0)?)),
        )?;
        for (order, _) in found.iter().filter(|(_, sent)| !sent) {
            self.0.write("UPDATE outbox SET sent = TRUE WHERE id = ?", [order.id.as_str()])?;
        }
        Ok(found.into_iter().map(|(order, _)| order).collect())
    }

    /// The orders that may have reached the peer.
    pub fn sent(&self, link: &EnvironmentId) -> Result<Vec<OrderId>> {
        self.0.rows("SELECT id FROM outbox WHERE link = ? AND sent", [link.as_str()], |row| {
            parsed(row, 0)
        })
    }

    /// `None` if the link's outbox is empty.
    pub fn backlog(&self, link: &EnvironmentId) -> Result<Option<Backlog>> {
        let found = self.0.rows(
            "SELECT queued_at, (SELECT sent FROM outbox WHERE link = ?1 ORDER BY seq DESC LIMIT 1)
             FROM outbox WHERE link = ?1 ORDER BY seq LIMIT 1",
            [link.as_str()],
            |row| {
                let oldest_queued_at = Timestamp::from_second(row.get(0)?).unwrap_or_default();
                Ok(Backlog { oldest_queued_at, newest_is_sent: row.get(1)? })
            },
        );
        Ok(found?.pop())
    }

    pub fn mark_all_sent(&self) -> Result<()> {
        self.0.write("UPDATE outbox SET sent = TRUE", ())
    }

    pub fn first_loading(&self, link: &EnvironmentId) -> Result<Option<Order>> {
        self.0.record(
            "SELECT record FROM outbox WHERE link = ? AND loading ORDER BY seq LIMIT 1",
            [link.as_str()],
        )
    }

    /// Lets an order go, in the form that loading it gave it.
    pub fn loaded(&self, order: &Order) -> Result<()> {
        self.0.write(
            "UPDATE outbox SET loading = FALSE, record = ? WHERE id = ?",
            (Json(order), order.id.as_str()),
        )
    }

    /// The order, and whether it may have reached the peer.
    pub fn get(&self, id: &OrderId) -> Result<Option<(Order, bool)>> {
        let sql = "SELECT record, sent FROM outbox WHERE id = ?";
        Ok(self.0.rows(sql, [id.as_str()], |row| Ok((json(row, 0)?, row.get(1)?)))?.pop())
    }

    pub fn holds(&self, id: &OrderId) -> Result<bool> {
        Ok(self.0.value::<i64>("SELECT seq FROM outbox WHERE id = ?", [id.as_str()])?.is_some())
    }

    pub fn count(&self, link: &EnvironmentId) -> Result<usize> {
        self.0.count("SELECT count(*) FROM outbox WHERE link = ?", [link.as_str()])
    }

    pub fn remove(&self, id: &OrderId) -> Result<()> {
        self.0.write("DELETE FROM outbox WHERE id = ?", [id.as_str()])
    }

    /// The message on `link` that may open `task`.
    pub fn opening(&self, link: &EnvironmentId, task: &TaskId) -> Result<Option<Order>> {
        self.0.record(
            "SELECT record FROM outbox WHERE opens = ? AND subject NOT NULL AND +link = ?",
            [task.as_str(), link.as_str()],
        )
    }

    /// The orders that would open `task` or are for its `child`, and that the peer cannot have seen.
    pub fn unsent_for(
        &self,
        link: &EnvironmentId,
        task: &TaskId,
        child: Option<&ThreadId>,
    ) -> Result<Vec<Order>> {
        self.0.records(
            "SELECT record FROM outbox WHERE link = ? AND NOT sent AND (opens = ? OR subject = ?) ORDER BY seq",
            (link.as_str(), task.as_str(), child.map(ThreadId::as_str)),
        )
    }

    /// Some of the orders for new tasks that were queued before `time` and never sent.
    pub fn unsent_before(&self, link: &EnvironmentId, time: Timestamp) -> Result<Vec<Order>> {
        self.0.records(
            "SELECT record FROM outbox WHERE link = ? AND NOT sent AND opens NOT NULL AND queued_at < ? LIMIT 256",
            (link.as_str(), time.as_second()),
        )
    }

    /// The oldest order, sent or not.
    pub fn first(&self, link: &EnvironmentId) -> Result<Option<Order>> {
        self.0.record(
            "SELECT record FROM outbox WHERE link = ? ORDER BY seq LIMIT 1",
            [link.as_str()],
        )
    }
}
