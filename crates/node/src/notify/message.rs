//! What a notification says, for one event or for many of a kind.

use std::collections::BTreeSet;

use envlink_engine::notifications::Notification;
use envlink_lifecycle::Status;

use serde_json::json;

use crate::node::Node;

/// More than this many of one kind at once go as a single message.
const MOST_APART: usize = 3;

pub(super) struct Message {
    pub(super) event: Status,
    id: Option<String>,
    title: String,
    /// The title has nothing of a task's text.
    is_title_public: bool,
    machine: String,
    pub(super) url: Option<String>,
}

/// Each batch is one message. What waits comes first.
pub(super) fn batches(due: &[Notification]) -> Vec<Vec<Notification>> {
    let mut all = Vec::new();
    for event in [Status::Waiting, Status::Failed, Status::Interrupted, Status::Completed] {
        let own = Vec::from_iter(due.iter().filter(|one| one.event == event).cloned());
        all.extend(
            own.chunks(if own.len() > MOST_APART { own.len() } else { 1 }).map(<[_]>::to_vec),
        );
    }
    all
}

impl Message {
    pub(super) fn of(node: &Node, batch: &[Notification]) -> Self {
        if let [Notification { event, id, title, is_title_chosen, machine, page, .. }] = batch {
            let (id, title, machine) = (Some(id.clone()), title.clone(), machine.to_string());
            return Self {
                event: *event,
                id,
                title,
                is_title_public: *is_title_chosen,
                machine,
                url: url(node, page),
            };
        }
        let event = batch.first().map_or(Status::Completed, |first| first.event);
        let page = if event == Status::Waiting {
            "/".to_owned()
        } else {
            format!("/threads?status={event}")
        };
        let machines = BTreeSet::from_iter(batch.iter().map(|one| &one.machine));
        let machine = match machines.first() {
            Some(only) if machines.len() == 1 => only.to_string(),
            _ => format!("{} machines", machines.len()),
        };
        Self { machine, ..Self::general(node, event, format!("{} tasks", batch.len()), &page) }
    }

    pub(super) fn test(node: &Node) -> Self {
        Self::general(node, Status::Completed, "A test of notifications".into(), "/")
    }

    fn general(node: &Node, event: Status, title: String, page: &str) -> Self {
        let machine = node.host().label.to_string();
        Self { event, id: None, title, is_title_public: true, machine, url: url(node, page) }
    }

    pub(super) fn json_line(&self) -> String {
        let Self { event, id, title, machine, url, .. } = self;
        format!(
            "{}\n",
            json!({ "event": event, "taskId": id, "title": title, "machine": machine, "url": url })
        )
    }

    /// Fixed words, so that they can go in a header.
    pub(super) fn heading(&self) -> &'static str {
        match self.event {
            Status::Waiting => "Waiting for you",
            Status::Failed => "Failed",
            Status::Interrupted => "Interrupted",
            _ => "Completed",
        }
    }

    /// For where others may read it: a server, a lock screen or a list of processes.
    pub(super) fn public_text(&self) -> String {
        format!("{} on {}", if self.is_title_public { &self.title } else { "A task" }, self.machine)
    }
}

fn url(node: &Node, page: &str) -> Option<String> {
    node.config().console.as_ref().map(|console| format!("{}/#{page}", console.public_url))
}
