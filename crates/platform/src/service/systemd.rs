//! A systemd user unit.

use std::io;
use std::path::{Path, PathBuf};

use super::{EndsAtLogout, Lifetime, Manager, Service, run, save_definition, user_id};
use crate::Home;

const UNIT: &str = "envlink.service";

pub(super) struct Systemd(PathBuf);

impl Systemd {
    pub(super) fn of(user: &Path) -> Self {
        let config = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        let config = config.filter(|path| path.is_absolute()).unwrap_or(user.join(".config"));
        Self(config.join("systemd/user").join(UNIT))
    }
}

impl Manager for Systemd {
    fn name(&self) -> &'static str {
        "systemd"
    }

    fn file(&self) -> &Path {
        &self.0
    }

    fn definition(&self, service: &Service) -> String {
        let (program, path) = (word(&service.program), word(&format!("PATH={}", service.path)));
        let home = self.home_setting(&service.home);
        format!(
            "\
[Unit]
Description=envlink node
# It is tried for as long as it takes: its address may belong to a network that comes up later.
StartLimitIntervalSec=0

[Service]
ExecStart={program} serve
Environment={home}
# Commands and agents inherit this. A service gets none of your shell's set-up.
Environment={path}
Restart=on-failure
RestartSec=5
# SIGTERM goes to the node alone, which ends its runs and records them as interrupted.
KillMode=mixed
TimeoutStopSec=20
# A task that runs out of memory does not take the node with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"
        )
    }

    fn home_setting(&self, home: &str) -> String {
        word(&format!("ENVLINK_HOME={home}"))
    }

    fn register(&self, service: &Service) -> io::Result<Option<EndsAtLogout>> {
        save_definition(&self.0, self.definition(service).as_bytes())?;
        systemctl(&["daemon-reload"])?;
        systemctl(&["enable", UNIT])?;
        Ok(linger(service.lifetime).err())
    }

    fn start(&self) -> io::Result<()> {
        systemctl(&["start", UNIT])
    }

    fn stop(&self) -> io::Result<()> {
        systemctl(&["stop", UNIT])
    }

    /// Lingering stays on, since the user's other services may count on it.
    fn unregister(&self) -> io::Result<()> {
        systemctl(&["disable", UNIT])?;
        std::fs::remove_file(&self.0)?;
        systemctl(&["daemon-reload"])
    }

    fn log_command(&self, _: &Home) -> String {
        "journalctl --user --unit envlink".to_owned()
    }
}

fn systemctl(arguments: &[&str]) -> io::Result<()> {
    run("systemctl", &[&["--user"], arguments].concat()).map(drop)
}

/// A user's services end with their last session, unless the user lingers.
fn linger(lifetime: Lifetime) -> Result<(), EndsAtLogout> {
    let user = user_id();
    let lingers = || {
        run("loginctl", &["show-user", &user, "--property=Linger"])
            .is_ok_and(|answer| answer == "Linger=yes")
    };
    if lifetime == Lifetime::BeyondLogout && !lingers() {
        // Whether that was allowed is read back below.
        let _ = run("loginctl", &["--no-ask-password", "enable-linger", &user]);
    }
    let fix = || EndsAtLogout(format!("run `sudo loginctl enable-linger {user}`"));
    lingers().then_some(()).ok_or_else(fix)
}

/// One word of a unit, in which nothing is expanded.
fn word(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}
