//! The config, the key and the store, as they lie on the disk.

use std::path::PathBuf;

use envlink_api::Finding;
use envlink_mesh::Identity;
use envlink_platform::{Home, files, private, shell};
use envlink_policy::{EnvironmentId, Error};

use crate::config::Config;
use crate::restore;

/// Less than the output of two runs.
const LITTLE_SPACE: u64 = 128 << 20;

/// `in_use` is what the node last read.
pub(super) fn config(
    home: &Home,
    on_disk: Result<&Config, &Error>,
    in_use: Option<&Config>,
) -> Finding {
    if in_use.is_some_and(|config| config.is_borrowed) {
        return Finding::ok("config", "a worker keeps the config that it started with");
    }
    let path = home.config();
    let on_disk = match on_disk {
        Ok(config) => config,
        Err(error) => return Finding::failed("config", "config_invalid", error.clone()),
    };
    let shown = path.display();
    if private::others_may_write(&path) {
        let message = format!("other users can change {shown}, and so what the node runs");
        let help = format!("run `chmod go-w {}`", shell::quote(&path));
        return Finding::warning("config", "config_exposed", message, help);
    }
    if !path.exists()
        && let Some(stray) = look_alike(home)
    {
        let message = format!("{} is not read, so its settings have no effect", stray.display());
        return Finding::warning(
            "config",
            "config_misplaced",
            message,
            format!("move it to {shown}"),
        );
    }
    let changes = in_use.map(|in_use| on_disk.changes_from(in_use));
    if let Some(changes) =
        changes.filter(|own| !(own.changed.is_empty() && own.needs_restart.is_empty()))
    {
        let message = format!("{shown} has changed since the node read it");
        let help = match changes.needs_restart.is_empty() {
            true => "run `envlink reload`",
            false => "run `envlink service restart`, or start `envlink serve` again",
        };
        return Finding::warning("config", "config_changed", message, help);
    }
    match path.exists() {
        true => Finding::ok("config", format!("{shown} is valid")),
        false => Finding::ok("config", format!("there is no {shown}, so the defaults apply")),
    }
}

/// A file that was probably meant to be the config: Notepad adds `.txt`, and many programs read
/// theirs from `~/.config`.
fn look_alike(home: &Home) -> Option<PathBuf> {
    let beside = home.path().read_dir().into_iter().flatten().flatten().filter(|entry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        name.starts_with("config") || name.ends_with(".toml")
    });
    let elsewhere = envlink_platform::user_home()
        .filter(|_| {
            Home::at_default().is_ok_and(|usual| files::is_same_file(usual.path(), home.path()))
        })
        .map(|user| user.join(".config/envlink/config.toml"));
    beside.map(|entry| entry.path()).chain(elsewhere).find(|path| path.is_file())
}

/// `in_use` is the id that the node started with.
pub(super) fn key(home: &Home, in_use: Option<&EnvironmentId>) -> Finding {
    let (state, key) = (home.state(), Identity::key_file_in(&home.state()));
    let secrets = [state.clone(), key.clone(), home.store(), home.run()];
    let exposed: Vec<_> = secrets.iter().filter(|path| private::others_may_open(path)).collect();
    if !exposed.is_empty() {
        let paths = exposed.iter().map(|path| shell::quote(path)).collect::<Vec<_>>().join(" ");
        let message = "the node's key, tokens or socket are accessible to other users".to_owned();
        let help = format!("run `chmod go= {paths}`; if anyone may have read the key, replace it");
        return Finding::problem("key", "key_exposed", message, help);
    }
    match (Identity::id_in(&state), in_use) {
        (Err(error), _) => Finding::failed("key", "key_unusable", error),
        (Ok(on_disk), Some(in_use)) if on_disk.as_ref() != Some(in_use) => {
            let message = format!(
                "{} was removed or replaced, so at its next start this machine loses all its links",
                key.display()
            );
            Finding::problem(
                "key",
                "key_changed",
                message,
                "unless you meant that, restore it from a backup",
            )
        }
        (Ok(Some(id)), _) => {
            Finding::ok("key", format!("{}, readable only by this user", id.short()))
        }
        (Ok(None), _) => Finding::ok("key", "the node makes one at its first start"),
    }
}

pub(super) fn store(home: &Home) -> Finding {
    if let Err(error) = crate::files::check_local(home) {
        return Finding::failed("store", "store_unusable", error);
    }
    let path = home.store();
    let help = "restore the node's home from a backup";
    match (path.metadata().ok().map(|file| file.len()), restore::has_been_used(home)) {
        (Some(1..), _) => {}
        (_, false) => return Finding::ok("store", "the node makes one at its first start"),
        (Some(0), true) => {
            return Finding::problem("store", "store_unusable", "it is empty".into(), help);
        }
        (None, true) => {
            let message =
                "it no longer exists, so the next start has no links and no records".to_owned();
            return Finding::warning("store", "store_missing", message, help);
        }
    }
    match (envlink_store::check(&path), files::free_space(&path)) {
        (Err(cause), _) => Finding::failed("store", "store_unusable", cause.into()),
        (Ok(()), Some(free)) if free < LITTLE_SPACE => {
            let message = format!(
                "its disk has {} MiB left, and the node refuses work when it is full",
                free >> 20
            );
            Finding::warning("store", "disk_nearly_full", message, "free some space")
        }
        (Ok(()), _) => Finding::ok("store", "it passes the integrity check"),
    }
}
