//! Finding an agent's program, also for a service that was started with a bare PATH.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use envlink_policy::text::quoted;
use envlink_policy::{Code, Error, ProviderId, Result};

use crate::Settings;
use crate::driver::Driver;

/// Where installers put programs, under the user's home folder.
const PER_USER: &[&str] = &[
    ".local/bin",
    ".npm-global/bin",
    ".volta/bin",
    ".bun/bin",
    ".opencode/bin",
    ".local/share/pnpm",
    ".local/share/mise/shims",
    ".asdf/shims",
    "Library/pnpm",
    "AppData/Roaming/npm",
];

/// Where version managers keep one folder for each Node.js, and the programs' place in it.
const PER_VERSION: &[(&str, &str)] =
    &[(".nvm/versions/node", "bin"), (".local/share/fnm/node-versions", "installation/bin")];

const SHARED: &[&str] = &["/opt/homebrew/bin", "/usr/local/bin"];

/// The folders in which programs are looked for.
#[derive(Debug)]
pub(crate) struct SearchPath {
    given: Vec<PathBuf>,
    /// Those of the usual folders that exist and are not on the PATH.
    usual: Vec<PathBuf>,
}

impl SearchPath {
    pub(crate) fn of(settings: &Settings) -> Self {
        let mut usual =
            envlink_platform::user_home().map(|home| per_user(&home)).unwrap_or_default();
        usual.extend(SHARED.iter().map(PathBuf::from));
        Self::new(&settings.variable("PATH").unwrap_or_default(), usual)
    }

    fn new(path: &OsStr, mut usual: Vec<PathBuf>) -> Self {
        // A relative entry would be read from the thread's folder.
        let given: Vec<PathBuf> =
            env::split_paths(path).filter(|entry| entry.is_absolute()).collect();
        usual.retain(|folder| !given.contains(folder) && folder.is_dir());
        Self { given, usual }
    }

    /// The program that starts the provider, or what to install.
    pub(crate) fn locate(
        &self,
        id: &ProviderId,
        driver: &Driver,
        settings: &Settings,
    ) -> Result<PathBuf> {
        let program = driver.command_with(settings).into_iter().next().unwrap_or_default();
        let agent_is_there = || driver.adapts.is_some_and(|agent| self.find(agent).is_some());
        let install = format!("install it with `npm install -g {}`", driver.packages);
        let (fault, missing, help) = match (self.find(&program), driver.adapts) {
            (Some(_), Some(agent)) if driver.needs_agent && !agent_is_there() => {
                ("is not installed".to_owned(), Path::new(agent), install)
            }
            (Some(found), _) => return Ok(found),
            (None, _) if settings.command.is_some() => {
                let help = format!("install it, or correct `command` under [providers.{id}]");
                ("is not installed".to_owned(), &*program, help)
            }
            (None, Some(agent)) if agent_is_there() => {
                (format!("has {agent} but not its ACP adapter"), &*program, install)
            }
            (None, _) => ("is not installed".to_owned(), &*program, install),
        };
        let absence = if missing.is_absolute() {
            format!("{} is not a program", missing.display())
        } else {
            let folders: Vec<_> = self.folders().map(|folder| folder.to_string_lossy()).collect();
            format!("there is no {} in {}", quoted(&missing.to_string_lossy()), folders.join(", "))
        };
        let message = format!("the provider \"{id}\" {fault}: {absence}");
        Err(Error::new(Code::ProviderUnavailable, message).help(help))
    }

    /// The PATH to start `program` with. One that a version manager installed needs the `node`
    /// beside it, and not an older one that the system has.
    pub(crate) fn for_program(&self, program: &Path) -> OsString {
        let beside = program.parent().filter(|folder| {
            !self.given.iter().any(|given| given == folder)
                && which::which(folder.join("node")).is_ok()
        });
        env::join_paths(beside.into_iter().chain(self.folders())).unwrap_or_default()
    }

    pub(crate) fn find(&self, program: impl AsRef<OsStr>) -> Option<PathBuf> {
        which::which_in(program, env::join_paths(self.folders()).ok(), "").ok()
    }

    fn folders(&self) -> impl Iterator<Item = &Path> {
        self.given.iter().chain(&self.usual).map(PathBuf::as_path)
    }
}

fn per_user(home: &Path) -> Vec<PathBuf> {
    let versioned = PER_VERSION.iter().flat_map(|(root, programs)| {
        let versions = home.join(root).read_dir().into_iter().flatten().flatten();
        let mut versions: Vec<_> = versions.collect();
        versions.sort_by_cached_key(|version| numbers(&version.file_name()));
        versions.into_iter().rev().map(move |version| version.path().join(programs))
    });
    PER_USER.iter().map(|folder| home.join(folder)).chain(versioned).collect()
}

/// `v22.1.0` as 22, 1 and 0.
fn numbers(version: &OsStr) -> Vec<u32> {
    version.to_string_lossy().split(['v', '.']).filter_map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;

    use super::*;
    use crate::driver;

    fn home_with(programs: &[&str]) -> TempDir {
        let home = TempDir::new().unwrap();
        for program in programs.iter().map(|program| home.path().join(program)) {
            fs::create_dir_all(program.parent().unwrap()).unwrap();
            fs::write(&program, "").unwrap();
            fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        }
        home
    }

    fn bare_path(home: &TempDir) -> SearchPath {
        SearchPath::new(OsStr::new("/bare:."), per_user(home.path()))
    }

    fn locate(home: &TempDir, name: &str) -> Result<PathBuf> {
        let driver = driver::named(name).unwrap();
        bare_path(home).locate(&name.parse().unwrap(), driver, &Settings::default())
    }

    #[test]
    fn an_agent_in_a_per_user_folder_is_found_with_a_bare_path() {
        let home = home_with(&[".local/bin/opencode"]);
        assert_eq!(locate(&home, "opencode"), Ok(home.path().join(".local/bin/opencode")));
    }

    #[test]
    fn an_agent_under_a_version_manager_runs_with_the_newest_node_that_has_it() {
        let home = home_with(&[
            ".nvm/versions/node/v8.0.0/bin/gemini",
            ".nvm/versions/node/v22.1.0/bin/gemini",
            ".nvm/versions/node/v22.1.0/bin/node",
        ]);
        let path = bare_path(&home).for_program(&locate(&home, "gemini").unwrap());
        let folders: Vec<PathBuf> = env::split_paths(&path).collect();
        assert_eq!(
            folders[..2],
            [home.path().join(".nvm/versions/node/v22.1.0/bin"), "/bare".into()]
        );
        assert!(folders.iter().all(|folder| folder.is_absolute()));
    }

    #[test]
    fn a_missing_adapter_is_reported_with_where_it_was_sought_and_how_to_install_it() {
        let home = home_with(&[".local/bin/claude"]);
        let error = locate(&home, "claude").unwrap_err();
        assert_eq!(
            error.to_string().replace(home.path().to_str().unwrap(), "~"),
            "the provider \"claude\" has claude but not its ACP adapter: there is no \
             \"claude-agent-acp\" in /bare, ~/.local/bin; install it with \
             `npm install -g @agentclientprotocol/claude-agent-acp`"
        );
        assert!(locate(&home, "codex").unwrap_err().message.contains("is not installed"));
    }

    #[test]
    fn an_adapter_that_does_not_bring_its_agent_is_not_enough() {
        let error = locate(&home_with(&[".bun/bin/pi-acp"]), "pi").unwrap_err();
        assert!(error.message.contains("there is no \"pi\" in"), "{error}");
    }
}
