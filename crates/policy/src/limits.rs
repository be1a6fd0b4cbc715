//! The fixed bounds on what a caller may ask for. Past one, the answer is `limit_exceeded`.

use std::time::Duration;

use crate::{Code, Error, Result};

/// A bound on a count, with the words that name it in a refusal.
#[derive(Debug, Clone, Copy)]
pub struct Bound {
    pub max: usize,
    what: &'static str,
    help: &'static str,
}

pub const MESSAGE: Bound = Bound {
    max: 120_000,
    what: "characters in a task or message",
    help: "put the long part in a file and refer to it",
};
pub const TITLE: Bound =
    Bound { max: 512, what: "characters in a title", help: "use a shorter title" };
pub const KEY: Bound =
    Bound { max: 256, what: "characters in a request key", help: "use a shorter key" };
pub const NAME: Bound = Bound { max: 256, what: "characters in a name", help: "check the name" };
pub const REASON: Bound =
    Bound { max: 4_000, what: "characters in a reason", help: "give a shorter reason" };
pub const ALLOWED_COMMANDS: Bound =
    Bound { max: 256, what: "allowed commands", help: "use fewer, shorter prefixes" };
pub const SANDBOX_ENTRIES: Bound =
    Bound { max: 256, what: "hosts or paths of a sandbox", help: "name a domain or a folder" };
pub const ATTACHMENTS: Bound =
    Bound { max: 8, what: "attachments", help: "put the files in one archive" };
pub const ATTACHMENT_BYTES: Bound = Bound {
    max: 50 << 20,
    what: "bytes (50 MiB) in an attachment",
    help: "compress it, or send a part",
};
pub const VARIABLES: Bound =
    Bound { max: 256, what: "variables of a command", help: "put them in a file that it reads" };
pub const INPUT_BYTES: Bound = Bound {
    max: 1 << 20,
    what: "bytes (1 MiB) in one piece of input",
    help: "send it in smaller pieces",
};
pub const CODE_BYTES: Bound = Bound {
    max: 1 << 30,
    what: "bytes (1 GiB) of code sent with a task",
    help: "have git ignore the large files, or add a clone of the repository as a project there",
};
pub const TREE_PATHS: Bound = Bound {
    max: 1_000_000,
    what: "files and folders in the code sent with a task",
    help: "have git ignore those that the task does not need",
};
pub const TREE_MIB: Bound = Bound {
    max: 16 << 10,
    what: "MiB (16 GiB) of files in the code sent with a task",
    help: "have git ignore the large files; a project can link its own copy of them into each worktree",
};
pub const IGNORE_RULES: Bound = Bound {
    max: 256 << 10,
    what: "bytes (256 KiB) of ignore rules outside the tree",
    help: "move some from .git/info/exclude to a .gitignore",
};
pub const SUBMODULES: Bound = Bound {
    max: 1_000,
    what: "submodules that are checked out",
    help: "commit your work in those that the task does not need, and run `git submodule deinit` on them",
};
pub const INCLUDED_FILES: Bound = Bound {
    max: 500,
    what: "ignored files that .worktreeinclude lists",
    help: "list fewer; a project can share its own packages with each worktree",
};
pub const RECENT_COMMITS: Bound =
    Bound { max: 128, what: "commits to match a repository by", help: "name fewer" };
pub const MISSING_OBJECTS: Bound =
    Bound { max: 40_000, what: "objects to ask for at once", help: "ask for fewer" };
pub const OFFERED_COMMITS: Bound =
    Bound { max: 65_536, what: "commits to ask about", help: "ask about fewer" };
pub const PATTERNS: Bound =
    Bound { max: 256, what: "paths or globs in one fetch", help: "name their folder" };
pub const DEEP_WILDCARDS: Bound =
    Bound { max: 2, what: "`**` in one glob", help: "use a simpler one" };
pub const FETCHED_FILES: Bound = Bound {
    max: 10_000,
    what: "files in one fetch",
    help: "have the task put them in one archive",
};
pub const TAGS: Bound = Bound { max: 64, what: "tags", help: "use fewer" };
pub const WORKERS: Bound =
    Bound { max: 1_000, what: "workers of one invite", help: "ask for fewer" };
pub const UNPLACED_TASKS: Bound = Bound {
    max: 10_000,
    what: "tasks that wait for a machine",
    help: "wait for some tasks to start, or stop them",
};
pub const DEPTH: Bound = Bound {
    max: 4,
    what: "levels of delegation depth",
    help: "do the work in this thread instead of delegating it",
};
pub const OPEN_CHILDREN: Bound = Bound {
    max: 32,
    what: "open children of one thread",
    help: "wait for a task to end, or cancel one",
};
pub const THREADS_UNDER_ROOT: Bound = Bound {
    max: 256,
    what: "threads under one root",
    help: "send a follow-up to an existing child instead",
};
pub const OPEN_TASKS_PER_LINK: Bound = Bound {
    max: 10_000,
    what: "open tasks on one link",
    help: "wait for some tasks to end, or stop them",
};
pub const QUEUED_MESSAGES: Bound = Bound {
    max: 64,
    what: "messages queued on one thread",
    help: "wait for the thread to catch up",
};
pub const REPORTS_PER_RUN: Bound =
    Bound { max: 20, what: "reports in one run", help: "put the rest in your final reply" };

/// The longest `summary`, in characters.
pub const SUMMARY: usize = 20_000;
/// The longest thing that a person is asked to approve: room for the longest command in any script.
pub const APPROVAL_BYTES: usize = MESSAGE.max * 4;
/// The output kept of a run for good. Of a longer one, the head and the tail stay.
pub const RUN_OUTPUT_BYTES: u64 = 64 << 20;

/// How long a call waits for a link before it reports its task as queued.
pub const LINK_PATIENCE: Duration = Duration::from_secs(5);
/// How long a task that was never sent waits for its link.
pub const UNSENT_LIFE: Duration = Duration::from_hours(24);
pub const INVITE_LIFE: Duration = Duration::from_mins(15);
/// A job can wait in an engine's queue for hours.
pub const WORKER_INVITE_LIFE: Duration = Duration::from_hours(24);
/// How long a worker may be out of reach before its tasks are given up.
pub const WORKER_SILENCE: Duration = Duration::from_mins(5);
/// How often a thread goes on by itself after its node went down.
pub const RESUMES: u32 = 3;
pub const LONGEST_INVITE_LIFE: Duration = Duration::from_hours(7 * 24);
pub const TOOL_WAIT: Duration = Duration::from_secs(30);
/// An agent that is not known may abandon a tool call after a minute.
pub const LONGEST_TOOL_WAIT: Duration = Duration::from_secs(45);

impl Bound {
    /// Refuses a count above the bound.
    pub fn check(self, count: usize) -> Result<()> {
        if count <= self.max {
            return Ok(());
        }
        let Self { max, what, help } = self;
        let message = format!("the limit is {max} {what}, and this would make {count}");
        Err(Error::new(Code::LimitExceeded, message).help(help))
    }

    /// Refuses a text with more characters than the bound.
    pub fn check_text(self, text: &str) -> Result<()> {
        self.check(text.chars().count())
    }
}
