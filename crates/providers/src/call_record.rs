//! What a transcript keeps of a tool call that has ended.

use envlink_lifecycle::{EventId, RunEvent};
use envlink_policy::text::abridged;

use crate::action::{Action, Kind};
use crate::agent::Setup;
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
    /// What a call has read is not kept. For a thread that came over a link, neither is anything of a file outside the folder.
    pub(crate) fn into_events(self, id: EventId, folder: &Folder, setup: &Setup) -> Vec<RunEvent> {
        let for_guest = setup.spec.for_guest;
        let Self { mut action, has_failed, exit_code, output } = self;
        let failed = has_failed || exit_code.is_some_and(|code| code != 0);
        let is_outside =
            || action.paths().iter().any(|path| folder.classify(path) >= PathClass::Outside);
        let keeps_output = match action.kind {
            Kind::Command => true,
            _ if for_guest && is_outside() => false,
            Kind::Read | Kind::Edit | Kind::Fetch => failed,
            Kind::SwitchMode | Kind::Other => true,
        };
        let mut text = match exit_code {
            Some(code) if failed => format!("failed with status {code}"),
            _ if failed => "failed".to_owned(),
            None if action.kind == Kind::Command && setup.driver.hides_exit_status => {
                "ended, with a status that the agent does not tell".to_owned()
            }
            _ => "completed".to_owned(),
        };
        if keeps_output && !output.trim().is_empty() {
            text = format!("{text}\n{}", abridged(output.trim_end(), MAX_LENGTH, CUT));
        }

        if for_guest {
            action.redact_outside(folder);
        }
        let has_changed = !failed && !action.changes.is_empty();
        let diff = has_changed
            .then(|| RunEvent::Diff { id, text: abridged(&action.diff(), MAX_LENGTH, CUT) });
        [RunEvent::ToolResult { id, failed, text }].into_iter().chain(diff).collect()
    }
}
