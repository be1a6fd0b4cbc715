//! A launchd agent.
//!
//! An agent in the user's background session survives logout, and can be installed over ssh. One in the
//! desktop session does neither, but can use the keychain. After a reboot launchd loads a user's agents only
//! into the desktop session, so a background agent is allowed in both, and the second to start leaves at once.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{EndsAtLogout, Lifetime, Manager, Service, run, save_definition, user_id, xml};
use crate::{Home, shell};

const LABEL: &str = "envlink";
const DESKTOP: &str = "<string>Aqua</string>";
const BACKGROUND: &str = "<string>Background</string>";
/// Together a little longer than launchd gives the node to exit.
const EXIT_POLLS: u32 = 100;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Launchd(PathBuf);

impl Launchd {
    pub(super) fn of(user: &Path) -> Self {
        Self(user.join(format!("Library/LaunchAgents/{LABEL}.plist")))
    }

    fn domain(&self) -> io::Result<String> {
        let on_desktop = !std::fs::read_to_string(&self.0)?.contains(BACKGROUND);
        Ok(format!("{}/{}", if on_desktop { "gui" } else { "user" }, user_id()))
    }
}

impl Manager for Launchd {
    fn name(&self) -> &'static str {
        "launchd"
    }

    fn file(&self) -> &Path {
        &self.0
    }

    fn definition(&self, service: &Service) -> String {
        let (program, path) = (xml(&service.program), xml(&service.path));
        let home = self.home_setting(&service.home);
        let log = xml(&format!("{}/{}", service.home, Home::LOG));
        let session = match service.lifetime {
            Lifetime::BeyondLogout => format!("<array>{BACKGROUND}{DESKTOP}</array>"),
            Lifetime::WhileLoggedIn => DESKTOP.to_owned(),
        };
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>
    <string>{program}</string>
    <string>serve</string>
    <string>--unless-running</string>
  </array>
  <key>EnvironmentVariables</key>
  <dict>
    {home}
    <key>PATH</key><string>{path}</string>
  </dict>
  <key>LimitLoadToSessionType</key>{session}
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>20</integer>
  <!-- Otherwise its builds are throttled, and may have only 256 files open. -->
  <key>ProcessType</key><string>Interactive</string>
  <key>SoftResourceLimits</key><dict><key>NumberOfFiles</key><integer>8192</integer></dict>
  <key>StandardErrorPath</key><string>{log}</string>
</dict>
</plist>
"#
        )
    }

    fn home_setting(&self, home: &str) -> String {
        format!("<key>ENVLINK_HOME</key><string>{}</string>", xml(home))
    }

    fn register(&self, service: &Service) -> io::Result<Option<EndsAtLogout>> {
        save_definition(&self.0, self.definition(service).as_bytes())?;
        run("launchctl", &["enable", &format!("{}/{LABEL}", self.domain()?)])?;
        let fix = || EndsAtLogout("install it without --while-logged-in".to_owned());
        Ok((service.lifetime == Lifetime::WhileLoggedIn).then(fix))
    }

    fn start(&self) -> io::Result<()> {
        run("launchctl", &["bootstrap", &self.domain()?, &self.0.to_string_lossy()]).map(drop)
    }

    fn stop(&self) -> io::Result<()> {
        ["user", "gui"]
            .iter()
            .try_for_each(|domain| unload(&format!("{domain}/{}/{LABEL}", user_id())))
    }

    fn unregister(&self) -> io::Result<()> {
        std::fs::remove_file(&self.0)
    }

    fn log_command(&self, home: &Home) -> String {
        format!("tail {}", shell::quote(&home.log()))
    }
}

fn unload(service: &str) -> io::Result<()> {
    // It also fails if the service is not loaded, or is still exiting.
    let stopped = run("launchctl", &["bootout", service]);
    for _ in 0..EXIT_POLLS {
        if run("launchctl", &["print", service]).is_err() {
            return Ok(());
        }
        std::thread::sleep(EXIT_POLL_INTERVAL);
    }
    stopped.map(drop)
}
