//! Whether a thread's modes allow, ask about or reject what its agent wants to do.

use envlink_policy::{InteractionMode, Modes, RuntimeMode};

use crate::action::{Action, Kind};
use crate::folder::{Folder, PathClass};

const IN_PLAN: &str = "this thread is in plan mode, so it can read but cannot edit or run anything";
const FIXED_MODE: &str = "only this machine's owner can change the thread's mode";
const SECRET: &str = "the node's own key, store and config are not for editing";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Allow,
    Ask,
    /// With the reason, for the agent.
    Reject(&'static str),
}

/// `server` is the name under which the agent knows envlink's own tools.
pub(crate) fn decide(action: &Action, modes: Modes, folder: &Folder, server: &str) -> Decision {
    let plans = modes.interaction == InteractionMode::Plan;
    // What names no path could reach any.
    let reach = || {
        action.paths().iter().map(|path| folder.classify(path)).max().unwrap_or(PathClass::Outside)
    };
    let leaks = || action.paths().iter().any(|path| folder.leaking_link(path).is_some());
    match (action.kind, modes.runtime) {
        // The node checks these calls itself.
        (Kind::Other, _) if is_tool_of(server, &action.title) => Decision::Allow,
        (Kind::Edit | Kind::Command | Kind::SwitchMode | Kind::Other, _) if plans => {
            Decision::Reject(IN_PLAN)
        }
        (_, RuntimeMode::FullAccess) => Decision::Allow,
        (Kind::SwitchMode, _) => Decision::Reject(FIXED_MODE),
        // The approval would show the file's content.
        (Kind::Edit, _) if reach() == PathClass::Secret => Decision::Reject(SECRET),
        (Kind::Read, _) if reach() <= PathClass::Configuration && !leaks() => Decision::Allow,
        (Kind::Edit, RuntimeMode::AutoAcceptEdits | RuntimeMode::Auto)
            if reach() == PathClass::Inside =>
        {
            Decision::Allow
        }
        _ => Decision::Ask,
    }
}

/// Whether `title` is nothing but the name of one of the server's tools, in any agent's spelling.
fn is_tool_of(server: &str, title: &str) -> bool {
    const SEPARATORS: [char; 4] = ['_', '.', '/', ':'];
    let name = title.strip_prefix("mcp").unwrap_or(title).trim_start_matches(SEPARATORS);
    let tool = name.strip_prefix(server).and_then(|rest| rest.strip_prefix(SEPARATORS));
    tool.is_some_and(|tool| tool.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
}

#[cfg(test)]
mod tests {
    use envlink_platform::Home;
    use tempfile::TempDir;

    use super::*;

    /// One letter for each runtime mode, narrowest first: allowed (y), asked (?) or rejected (n).
    fn decisions(interaction: InteractionMode, kind: Kind, title: &str, paths: &[&str]) -> String {
        let root = TempDir::new().unwrap();
        let folder = Folder::new(root.path(), &Home::at(&root.path().join("node")).unwrap());
        let locations = paths.iter().map(Into::into).collect();
        let action = Action { kind, title: title.into(), locations, ..Action::default() };
        let letter =
            |&runtime| match decide(&action, Modes { runtime, interaction }, &folder, "own1") {
                Decision::Allow => 'y',
                Decision::Ask => '?',
                Decision::Reject(_) => 'n',
            };
        RuntimeMode::ALL.iter().map(letter).collect()
    }

    #[test]
    fn each_mode_allows_what_its_definition_says() {
        let cases: &[(Kind, &[&str], &str, &str)] = &[
            (Kind::Read, &["a", ".git/HEAD"], "yyyy", "yyyy"),
            (Kind::Read, &["../a"], "???y", "???y"),
            (Kind::Read, &["node/state/key"], "???y", "???y"),
            (Kind::Read, &[], "???y", "???y"),
            (Kind::Edit, &["a", "b"], "?yyy", "nnnn"),
            (Kind::Edit, &["a", "../b"], "???y", "nnnn"),
            (Kind::Edit, &["a", ".git/config"], "???y", "nnnn"),
            (Kind::Edit, &["a", "node/state/key"], "nnny", "nnnn"),
            (Kind::Edit, &[], "???y", "nnnn"),
            (Kind::Command, &["a"], "???y", "nnnn"),
            (Kind::Fetch, &[], "???y", "???y"),
            (Kind::SwitchMode, &[], "nnny", "nnnn"),
            (Kind::Other, &["a"], "???y", "nnnn"),
        ];
        for (kind, paths, by_default, in_plan) in cases {
            let both = [InteractionMode::Default, InteractionMode::Plan]
                .map(|interaction| decisions(interaction, *kind, "", paths));
            assert_eq!(both, [*by_default, *in_plan], "{kind:?} {paths:?}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_read_that_would_bring_the_key_along_as_instructions_asks() {
        let root = TempDir::new().unwrap();
        for folder in ["node/state", "sub"] {
            std::fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        std::fs::write(root.path().join("node/state/key"), "").unwrap();
        std::os::unix::fs::symlink("../node/state/key", root.path().join("sub/AGENTS.md")).unwrap();

        let folder = Folder::new(root.path(), &Home::at(&root.path().join("node")).unwrap());
        let modes =
            Modes { runtime: RuntimeMode::ApprovalRequired, interaction: InteractionMode::Default };
        let decisions = ["sub/file", "file"].map(|path| {
            let read =
                Action { kind: Kind::Read, locations: vec![path.into()], ..Action::default() };
            decide(&read, modes, &folder, "own1")
        });
        assert_eq!(decisions, [Decision::Ask, Decision::Allow]);
    }

    #[test]
    fn envlinks_own_tools_run_in_every_mode_and_nothing_passes_for_one() {
        let in_plan = |kind, title| decisions(InteractionMode::Plan, kind, title, &[]);
        for title in ["own1_task_list", "mcp__own1__task_list", "mcp.own1.task_list"] {
            assert_eq!(in_plan(Kind::Other, title), "yyyy", "{title}");
        }
        for title in ["own1_x; rm -r .", "own12_x", "mcp__other__own1_x", "own1/../x"] {
            assert_eq!(in_plan(Kind::Other, title), "nnnn", "{title}");
        }
        assert_eq!(in_plan(Kind::Command, "own1_task_list"), "nnnn");
    }
}
