//! Something that an agent wants to do, and how it is shown to a person.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envlink_lifecycle::{ApprovalKind, ApprovalRequest, EventId};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::folder::{Folder, PathClass};

/// The keys under which agents' tools take a path.
const PATH_KEYS: &[&str] = &["path", "file_path", "filePath", "notebook_path", "destination"];

/// After this long a diff is still right, but no longer the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// A tool call, as far as the agent has described it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Action {
    pub(crate) kind: Kind,
    pub(crate) title: String,
    pub(crate) locations: Vec<PathBuf>,
    pub(crate) changes: Vec<Change>,
    /// What the agent says about it, in prose.
    pub(crate) descriptions: Vec<String>,
    /// The tool's arguments.
    pub(crate) input: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    Edit,
    Command,
    Fetch,
    /// The agent wants to change its own mode.
    SwitchMode,
    #[default]
    Other,
}

#[derive(Debug, Clone)]
pub(crate) struct Change {
    pub(crate) path: PathBuf,
    pub(crate) before: String,
    pub(crate) after: String,
}

impl Action {
    /// Every path that any part of the description names.
    pub(crate) fn paths(&self) -> BTreeSet<&Path> {
        let named = PATH_KEYS.iter().filter_map(|key| self.input[key].as_str()).map(Path::new);
        let changed = self.changes.iter().map(|change| &change.path);
        self.locations.iter().chain(changed).map(PathBuf::as_path).chain(named).collect()
    }

    /// A few words for the thread's record. Some agents' titles are only the name of the tool.
    pub(crate) fn summary(&self) -> String {
        if let Some(command) = self.input["command"].as_str() {
            return command.to_owned();
        }
        match self.paths().first().and_then(|path| path.to_str()) {
            Some(path) if !self.title.contains(' ') && !path.ends_with(&self.title) => {
                format!("{} {path}", self.title)
            }
            _ => self.title.clone(),
        }
    }

    /// Leaves out what files outside the folder hold now, for an approval that a link's caller sees:
    /// asking to edit a file must not be a way to read it.
    pub(crate) fn redact_outside(&mut self, folder: &Folder) {
        let is_outside =
            self.paths().iter().any(|path| folder.classify(path) >= PathClass::Outside);
        for change in
            self.changes.iter_mut().filter(|change| is_outside && !change.before.is_empty())
        {
            let diff = diff_of(&change.before, &change.after);
            let lines = |tag| diff.iter_all_changes().filter(move |line| line.tag() == tag);
            let removed =
                format!("[lines removed, not shown: {}]\n", lines(ChangeTag::Delete).count());
            let added = lines(ChangeTag::Insert).map(|line| line.value()).collect();
            (change.before, change.after) = (removed, added);
        }
    }

    pub(crate) fn approval_request(&self, id: EventId, folder: &Folder) -> ApprovalRequest {
        let kind = match self.kind {
            Kind::Command => ApprovalKind::Command,
            Kind::Edit => ApprovalKind::Edit,
            Kind::Read => ApprovalKind::Read,
            Kind::Fetch | Kind::SwitchMode | Kind::Other => ApprovalKind::Other,
        };
        let (detail, is_ordinary) = if self.kind == Kind::Command {
            let command = self.command(folder);
            let is_exact = self.input["command"] == command;
            (command, is_exact)
        } else {
            let reach = self.paths().iter().map(|path| folder.classify(path)).max();
            (self.clone().relative_to(folder).description(), reach == Some(PathClass::Inside))
        };
        ApprovalRequest { id, kind, detail, is_ordinary }
    }

    /// For showing: the paths in the thread's folder as they are on its caller's machine too.
    pub(crate) fn relative_to(mut self, folder: &Folder) -> Self {
        let shorten = |path: &Path| match path.strip_prefix(folder.root()) {
            Ok(within) if !within.as_os_str().is_empty() => within.to_owned(),
            _ => path.to_owned(),
        };
        let changed = self.changes.iter_mut().map(|change| &mut change.path);
        self.locations.iter_mut().chain(changed).for_each(|path| *path = shorten(path));
        for key in PATH_KEYS {
            if let Some(Value::String(path)) = self.input.get_mut(key) {
                *path = shorten(Path::new(path)).to_string_lossy().into_owned();
            }
        }
        if self.kind != Kind::Command {
            let root = format!("{}{}", folder.root().display(), std::path::MAIN_SEPARATOR);
            self.title = self.title.replace(&format!(" {root}"), " ");
        }
        self
    }

    /// A title may be shortened or be the model's own prose, so it is the last resort.
    fn command(&self, folder: &Folder) -> String {
        let command = match &self.input["command"] {
            Value::String(command) => command.clone(),
            Value::Null => self.description(),
            words => words.to_string(),
        };
        let place = ["cwd", "workdir"].iter().find_map(|key| self.input[key].as_str());
        match place.filter(|place| !folder.is_root(Path::new(place))) {
            Some(place) => format!("{command}\n# in {place}"),
            None => command,
        }
    }

    fn description(&self) -> String {
        let paths = self.paths().into_iter().map(|path| path.to_string_lossy().into_owned());
        let mut lines = vec![self.title.clone()];
        lines.extend(paths.filter(|path| !self.title.ends_with(path)));
        if !self.changes.is_empty() {
            lines.push(self.diff());
        } else if self.input.as_object().is_some_and(|input| !input.is_empty()) {
            lines.push(self.input.to_string());
        } else {
            lines.extend(self.descriptions.iter().cloned());
        }
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }

    pub(crate) fn diff(&self) -> String {
        let diffs = self.changes.iter().map(|Change { path, before, after }| {
            let path = path.to_string_lossy();
            let diff = diff_of(before, after);
            diff.unified_diff().missing_newline_hint(false).header(&path, &path).to_string()
        });
        diffs.collect::<String>().trim_end_matches('\n').to_owned()
    }
}

fn diff_of<'a>(before: &'a str, after: &'a str) -> TextDiff<'a, 'a, 'a, str> {
    TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after)
}

#[cfg(test)]
mod tests {
    use envlink_platform::Home;
    use serde_json::json;

    use super::*;

    fn folder() -> Folder {
        Folder::new(&std::env::temp_dir(), &Home::at(Path::new("node")).unwrap())
    }

    fn detail(action: Action) -> String {
        action.approval_request(EventId(1), &folder()).detail
    }

    fn edit(before: &str, after: &str) -> Action {
        let change = Change { path: "a.txt".into(), before: before.into(), after: after.into() };
        Action {
            kind: Kind::Edit,
            title: "Edit".into(),
            changes: vec![change],
            ..Action::default()
        }
    }

    #[test]
    fn a_command_is_shown_whole_and_not_by_its_title() {
        let command = |input| {
            detail(Action { kind: Kind::Command, title: "List".into(), input, ..Action::default() })
        };
        assert_eq!(command(json!({"command": "ls\nrm x", "cwd": "."})), "ls\nrm x");
        assert_eq!(command(json!({"command": ["rm", "a b"]})), r#"["rm","a b"]"#);
        assert_eq!(command(json!({"command": "rm x", "cwd": "/etc"})), "rm x\n# in /etc");
        assert_eq!(command(Value::Null), "List");
    }

    #[test]
    fn an_edit_is_shown_with_its_paths_and_its_diff() {
        assert_eq!(
            detail(edit("one\ntwo\n", "one\n2\n")),
            "Edit\na.txt\n--- a.txt\n+++ a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2"
        );
    }

    #[test]
    fn asking_to_edit_a_file_outside_the_folder_does_not_show_a_link_its_content() {
        let shown = |path: &str| {
            let mut action = Action {
                locations: vec![path.into()],
                ..edit("secret\nhidden\n", "secret\nnew\n")
            };
            action.redact_outside(&folder());
            detail(action)
        };
        assert!(shown("../b.txt").ends_with("@@\n-[lines removed, not shown: 1]\n+new"));
        assert!(shown("b.txt").ends_with("@@\n secret\n-hidden\n+new"));
    }

    #[test]
    fn a_long_diff_is_shown_whole() {
        assert_eq!(detail(edit("", &"語\n".repeat(50_000))).matches("+語").count(), 50_000);
    }
}
