//! Printing a transcript as it arrives, so that a long one takes no more memory than a short one.

use envlink_api::{Thread, Transcript};
use envlink_lifecycle::{Item, ItemKind, Position, Status};
use envlink_policy::Result;
use serde_json::{Value, json};

use crate::commands::items::{labelled, missing_output};
use crate::commands::threads::{modes, origin};
use crate::output::{self, Exit, Output, stdout};
use crate::table::fields;

/// As JSON, items are gathered up to this size before they are printed, with their replies joined.
const GATHERED_BYTES: usize = 1 << 20;

pub(super) struct Printer {
    output: Output,
    /// The latest state, and the items that have not been printed.
    rest: Transcript,
    gathered: usize,
    /// The JSON value has been begun, and is open inside its list of items.
    in_list: bool,
    in_reply: bool,
    has_gap: bool,
}

impl Printer {
    pub(super) fn new(output: Output, first: Transcript) -> Result<Self> {
        if !output.is_json() {
            output::line(&format!("{} ", heading(&first.thread)))?;
        }
        let rest = Transcript { items: Vec::new(), ..first.clone() };
        let mut printer =
            Self { output, rest, gathered: 0, in_list: false, in_reply: false, has_gap: false };
        printer.print(first).map(|()| printer)
    }

    pub(super) fn position(&self) -> Position {
        self.rest.next_position.unwrap_or(0)
    }

    pub(super) fn status(&self) -> Status {
        self.rest.thread.status
    }

    pub(super) fn has_more(&self) -> bool {
        self.rest.has_more
    }

    pub(super) fn print(&mut self, page: Transcript) -> Result<()> {
        let Transcript { thread, items, next_position, has_more } = page;
        (self.rest.thread, self.rest.has_more) = (thread, has_more);
        self.rest.next_position = next_position.or(self.rest.next_position);
        self.has_gap |= items.iter().any(Item::is_gap);
        if !self.output.is_json() {
            return Item::join_replies(items).iter().try_for_each(|item| self.print_text(item));
        }
        if self.gathered >= GATHERED_BYTES {
            self.print_gathered()?;
        }
        self.gathered +=
            items.iter().map(|item| item.content.len() + size_of::<Item>()).sum::<usize>();
        self.rest.items.extend(items);
        Ok(())
    }

    /// `read` says whether the transcript was read to its end.
    pub(super) fn finish(mut self, read: Result<()>) -> Result<Exit> {
        if self.in_list {
            // The one JSON value has been begun, so an error's fields go into it.
            self.rest.has_more |= read.is_err();
            let mut fields = self.print_gathered()?;
            if let (Err(error), Some(fields)) = (&read, fields.as_object_mut())
                && let Value::Object(error) = json!(error)
            {
                fields.extend(error);
            }
            close_list(&fields)?;
            if let Err(error) = read {
                return Ok(error.code.class().into());
            }
        } else {
            read?;
            self.end_reply()?;
            self.rest.items = Item::join_replies(self.rest.items);
            self.output.result(&self.rest, |rest| {
                rest.thread
                    .error
                    .as_ref()
                    .map(|error| format!("[error] {error}"))
                    .unwrap_or_default()
            })?;
        }
        if self.has_gap {
            output::complain(&missing_output());
            return Ok(Exit::NotCompleted);
        }
        Ok(Exit::Done)
    }

    /// Returns the transcript's other fields.
    fn print_gathered(&mut self) -> Result<Value> {
        self.rest.items = Item::join_replies(std::mem::take(&mut self.rest.items));
        let mut fields = json!(self.rest);
        (self.rest.items, self.gathered) = (Vec::new(), 0);
        let items = fields.as_object_mut().and_then(|fields| fields.shift_remove("items"));
        for item in items.iter().filter_map(Value::as_array).flatten() {
            let before =
                if std::mem::replace(&mut self.in_list, true) { "," } else { r#"{"items":["# };
            stdout::write(|to| write!(to, "{before}").and_then(|()| output::write_json(to, item)))?;
        }
        Ok(fields)
    }

    fn print_text(&mut self, item: &Item) -> Result<()> {
        if item.kind == ItemKind::Reply {
            self.in_reply = !item.content.ends_with(b"\n");
            return output::relay(&item.content);
        }
        self.end_reply()?;
        output::line(&labelled(item, usize::MAX))
    }

    fn end_reply(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_reply) { output::line("\n") } else { Ok(()) }
    }
}

fn close_list(fields: &Value) -> Result<()> {
    stdout::write(|to| {
        write!(to, "]")?;
        for (name, value) in fields.as_object().into_iter().flatten() {
            write!(to, ",\"{name}\":")?;
            output::write_json(to, value)?;
        }
        writeln!(to, "}}")
    })
}

fn heading(thread: &Thread) -> String {
    let starter = thread.delegated_from.as_ref().or(thread.launched_by.as_ref());
    fields([
        ("thread", Some(thread.thread_id.to_string())),
        ("title", Some(thread.title.clone())),
        ("status", Some(thread.status.to_string())),
        ("project", thread.project_id.as_ref().map(ToString::to_string)),
        ("provider", Some(thread.provider_instance_id.to_string())),
        ("model", thread.model.clone()),
        ("mode", Some(modes(thread))),
        ("from", origin(thread)),
        ("started by", starter.map(|starter| format!("thread {}", starter.thread_id))),
    ])
}
