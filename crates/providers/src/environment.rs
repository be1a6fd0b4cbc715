//! Which of the node's variables a command or an agent gets.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use envlink_lifecycle::RunSpec;
use envlink_platform::sandbox::NODE_HOME;

use crate::{Provider, logins, secrets};

/// The variable in which a thread's processes find the credential that identifies them as that thread.
pub const CREDENTIAL_VARIABLE: &str = "ENVLINK_CREDENTIAL";
/// The variable that names a node's home.
pub const HOME_VARIABLE: &str = "ENVLINK_HOME";

/// These describe whatever started the node, and are false or harmful for any task.
const LAUNCHER_VARIABLES: &[&str] = &[
    // Its shell and its terminal
    "_ COLUMNS LINES OLDPWD PWD SHLVL INIT_CWD CLICOLOR* COLORTERM FORCE_COLOR NO_COLOR RUST_LOG",
    "TERM TERM_* TERMCAP TTY GPG_TTY SSH_CLIENT SSH_CONNECTION SSH_TTY WINDOWID VTE_VERSION",
    "STY WINDOW TMUX TMUX_PANE ZELLIJ* ALACRITTY_* ITERM_* KITTY_* WEZTERM_* WT_SESSION",
    // Programs that wait for a person
    "EDITOR VISUAL *_EDITOR PAGER *_PAGER MANPAGER INSIDE_EMACS NVIM VSCODE_*",
    // An agent
    "AGENT AI_AGENT CLAUDECODE CLAUDE_ENV_FILE CLAUDE_PROJECT_DIR CLAUDE_SESSION_*",
    "CLAUDE_CODE_CHILD_SESSION CLAUDE_CODE_ENTRYPOINT CLAUDE_CODE_SESSION_* CLAUDE_CODE_SSE_PORT",
    "CODEX_CI CODEX_SANDBOX* CODEX_THREAD_ID CURSOR_AGENT CURSOR_TRACE_ID GEMINI_CLI GEMINI_CLI_IDE_*",
    "OPENCODE OPENCODE_CLIENT OPENCODE_PID PI_CODING_AGENT",
    // A git hook or alias
    "GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_IMPLICIT_WORK_TREE GIT_INDEX_FILE GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_NAMESPACE",
    "GIT_GRAFT_FILE GIT_SHALLOW_FILE GIT_NO_REPLACE_OBJECTS GIT_REPLACE_REF_BASE GIT_REFLOG_ACTION",
    "GIT_CONFIG GIT_CONFIG_PARAMETERS GIT_CONFIG_COUNT GIT_CONFIG_KEY_* GIT_CONFIG_VALUE_*",
    "GIT_AUTHOR_DATE GIT_COMMITTER_DATE *_PATHSPECS",
    // make, or a service manager
    "MAKEFLAGS MAKELEVEL MFLAGS CARGO_MAKEFLAGS INVOCATION_ID JOURNAL_STREAM LISTEN_FDNAMES",
    "LISTEN_FDS LISTEN_PID NOTIFY_SOCKET WATCHDOG_*",
];

/// A link's commits are its caller's.
const OWNER_VARIABLES: &[&str] = &["GIT_AUTHOR_*", "GIT_COMMITTER_*"];

/// Nobody is there to close an editor. Git takes the message that it has, and fails if it has none.
const UNATTENDED: [(&str, &str); 5] = [
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
];

impl Provider {
    /// All the variables of its processes, but for those of a thread. A later one replaces an earlier.
    pub(crate) fn environment(&self, for_guest: bool) -> Vec<(OsString, OsString)> {
        let mut all = Vec::from_iter(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        let logins = self.logins();
        all.extend(std::env::vars_os().filter(|(name, value)| {
            let name = name.to_string_lossy();
            if is_launcher_variable(&name) {
                // A `*` is written with secrets in mind, so it does not bring these back.
                return self.settings.pass_env.iter().any(|own| own.0.eq_ignore_ascii_case(&name));
            }
            !for_guest || !self.withholds(&name, value, &logins)
        }));
        all.extend(self.settings.expanded_env().map(|(name, value)| (name.into(), value)));
        all
    }

    /// Those that a sandbox gets too. `pass_env` does not count, since nothing brings a secret in.
    pub(crate) fn harmless_variables(&self) -> impl Iterator<Item = (&str, OsString)> {
        let logins = self.logins();
        let is_harmless = move |(name, value): &(&str, OsString)| {
            !secrets::is_secret(name, &value.to_string_lossy())
                && !logins.iter().any(|pattern| matches(pattern, name))
        };
        let unattended = UNATTENDED.into_iter().map(|(name, value)| (name, value.into()));
        unattended.chain(self.settings.expanded_env().filter(is_harmless))
    }

    /// Those of its variables that only say that nobody is at the keyboard.
    pub(crate) fn unattended_variables(&self, for_guest: bool) -> Vec<&'static str> {
        let all = self.environment(for_guest);
        let is_default = |name: &&str| all.iter().filter(|(own, _)| own == name).count() == 1;
        UNATTENDED.map(|(name, _)| name).into_iter().filter(is_default).collect()
    }

    /// The variables with which a thread's processes reach the node as that thread.
    pub(crate) fn thread_variables(&self, spec: &RunSpec) -> Vec<(&'static str, String)> {
        let attachments = self.home.attachments(spec.thread.as_str());
        let home = if spec.sandbox.is_some() { Path::new(NODE_HOME) } else { self.home.path() };
        let all = [
            (HOME_VARIABLE, home.display().to_string()),
            (CREDENTIAL_VARIABLE, spec.credential.expose().to_owned()),
            ("ENVLINK_THREAD_ID", spec.thread.to_string()),
            ("ENVLINK_ATTACHMENTS", attachments.display().to_string()),
        ];
        // A probe has no credential.
        all.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The node's variables that the owner's work gets from this provider, and a link's does not.
    pub fn withheld_variables(&self) -> Vec<String> {
        let logins = self.logins();
        let all =
            std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        let inherited = all.filter(|(name, _)| {
            !is_launcher_variable(name) && !self.settings.env.contains_key(name)
        });
        let withheld = inherited.filter(|(name, value)| self.withholds(name, value, &logins));
        withheld.map(|(name, _)| name).collect()
    }

    fn withholds(&self, name: &str, value: &OsStr, logins: &[&str]) -> bool {
        let named = self.settings.pass_env.iter().map(|pattern| pattern.0.as_str());
        let is_private = OWNER_VARIABLES.iter().any(|pattern| matches(pattern, name))
            || secrets::is_secret(name, &value.to_string_lossy());
        is_private && !named.chain(logins.iter().copied()).any(|pattern| matches(pattern, name))
    }

    fn logins(&self) -> Vec<&'static str> {
        logins::of(self.driver(), |switch| {
            let is_off = |value: OsString| {
                ["", "0", "false"].iter().any(|off| value.eq_ignore_ascii_case(off))
            };
            !self.settings.variable(switch).is_none_or(is_off)
        })
    }
}

fn is_launcher_variable(name: &str) -> bool {
    LAUNCHER_VARIABLES.iter().flat_map(|line| line.split(' ')).any(|pattern| matches(pattern, name))
}

/// Case does not count, as it does not on Windows or in `https_proxy`.
fn matches(pattern: &str, name: &str) -> bool {
    let is =
        |part: Option<&str>, wanted| part.is_some_and(|part| part.eq_ignore_ascii_case(wanted));
    match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(start), _) => is(name.get(..start.len()), start),
        (None, Some(end)) => is(name.get(name.len().saturating_sub(end.len())..), end),
        (None, None) => name.eq_ignore_ascii_case(pattern),
    }
}
