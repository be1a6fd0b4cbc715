//! What each of a caller's request keys has made.

use envlink_lifecycle::Delivery;
use envlink_policy::{Caller, OrderId, TaskId, ThreadId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::sql::{Json, Sql};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// Of the arguments, to tell a repeat from another use of the key.
    pub digest: String,
    /// The order that carries it over a link, until that is answered.
    pub order_id: Option<OrderId>,
    pub task_id: Option<TaskId>,
    pub thread_id: Option<ThreadId>,
    pub delivery: Option<Delivery>,
}

pub struct Requests<'a>(pub(crate) &'a Sql);

impl Requests<'_> {
    pub fn get(&self, caller: &Caller, key: &str) -> Result<Option<Request>> {
        self.0
            .record("SELECT record FROM requests WHERE caller = ? AND key = ?", (Json(caller), key))
    }

    pub fn put(&self, caller: &Caller, key: &str, request: &Request, now: Timestamp) -> Result<()> {
        self.0.write(
            "REPLACE INTO requests VALUES (?, ?, ?, ?, ?)",
            (
                Json(caller),
                key,
                request.order_id.as_ref().map(OrderId::as_str),
                now.as_second(),
                Json(request),
            ),
        )
    }

    /// The request that an order carries.
    pub fn of_order(&self, order: &OrderId) -> Result<Option<(Caller, String, Request)>> {
        let sql = "SELECT caller, key, record FROM requests WHERE order_id = ?";
        let found = self.0.rows(sql, [order.as_str()], |row| {
            Ok((crate::sql::json(row, 0)?, row.get(1)?, crate::sql::json(row, 2)?))
        });
        Ok(found?.pop())
    }

    pub fn remove(&self, caller: &Caller, key: &str) -> Result<()> {
        self.0.write("DELETE FROM requests WHERE caller = ? AND key = ?", (Json(caller), key))
    }
}
