//! What a transcript keeps of a tool call that has ended.

use envlink_lifecycle::{EventId, RunEvent};
use envlink_policy::text::abridged;

use crate::action::{Action, Kind};
use crate::folder::{Folder, PathClass};

/// In characters, of a call's output and of its diff.
const MAX_LENGTH: usize = 8_000;
const CUT: &str = "\n[... the middle is left out ...]\n";

pub(crate) struct Ending {
    pub(crate) action: Action,
    pub(crate) has_failed: bool,
    pub(crate) exit_code: Option<i64>,
    pub(crate) output: String,
}

impl Ending {
    /// A link may read the transcript. So it gets nothing of a file outside the folder, and of a tool that is
    /// no command, only an error.
    pub(crate) fn into_events(
        self,
        id: EventId,
        folder: &Folder,
        hides_exit_status: bool,
    ) -> Vec<RunEvent> {
        let Self { action, has_failed, exit_code, output } = self;
        let failed = has_failed || exit_code.is_some_and(|code| code != 0);
        let is_inside =
            action.paths().iter().all(|path| folder.classify(path) < PathClass::Outside);
        let keeps_output = action.kind == Kind::Command || (failed && is_inside);
        let mut text = match exit_code {
            Some(code) if failed => format!("failed with status {code}"),
            _ if failed => "failed".to_owned(),
            None if action.kind == Kind::Command && hides_exit_status => {
                "ended, with a status that the agent does not tell".to_owned()
            }
            _ => "completed".to_owned(),
        };
        if keeps_output && !output.trim().is_empty() {
            text = format!("{text}\n{}", abridged(output.trim_end(), MAX_LENGTH, CUT));
        }

        let has_changed = !failed && is_inside && !action.changes.is_empty();
        let diff = has_changed.then(|| RunEvent::Diff {
            id,
            text: abridged(&action.relative_to(folder).diff(), MAX_LENGTH, CUT),
        });
        [RunEvent::ToolResult { id, failed, text }].into_iter().chain(diff).collect()
    }
}
