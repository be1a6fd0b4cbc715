//! A task of Windows' Task Scheduler. A Windows service proper would need the user's password.
//!
//! A task has no environment and no log of its own, and is not restarted when it fails. So it runs
//! `envlink service supervise`, which provides all three.

use std::io;
use std::path::{Path, PathBuf};

use super::{EndsAtLogout, Lifetime, Manager, Service, run, save_definition, xml};
use crate::{Home, shell};

pub(super) struct TaskScheduler {
    /// Our copy of the definition.
    file: PathBuf,
    account: String,
    /// Tasks of all users share one list.
    task: String,
}

impl TaskScheduler {
    pub(super) fn of(user: &Path) -> Self {
        let name = std::env::var("USERNAME").unwrap_or_default();
        // Over ssh, USERDOMAIN can be a workgroup, which names no account.
        #[cfg(windows)]
        let account = crate::windows_acl::own_user().unwrap_or_else(|_| name.clone());
        #[cfg(not(windows))]
        let account = name.clone();
        Self {
            file: ["AppData", "Local", "envlink", "task.xml"]
                .iter()
                .fold(user.into(), |path: PathBuf, part| path.join(part)),
            account,
            task: format!("envlink-{name}"),
        }
    }

    fn create(&self, service: &Service) -> io::Result<()> {
        save_definition(&self.file, &utf16(&format!("\u{feff}{}", self.definition(service))))?;
        self.schtasks("/Create", &["/XML", &self.file.to_string_lossy(), "/F"])
    }

    fn schtasks(&self, verb: &str, options: &[&str]) -> io::Result<()> {
        run("schtasks", &[&[verb, "/TN", &self.task], options].concat()).map(drop)
    }
}

impl Manager for TaskScheduler {
    fn name(&self) -> &'static str {
        "task-scheduler"
    }

    fn file(&self) -> &Path {
        &self.file
    }

    fn definition(&self, service: &Service) -> String {
        let (account, program) = (xml(&self.account), xml(&service.program));
        let (home, path) = (self.home_setting(&service.home), xml(&argument(&service.path)));
        let (trigger, logon) = match service.lifetime {
            Lifetime::BeyondLogout => ("<BootTrigger/>".to_owned(), "S4U"),
            Lifetime::WhileLoggedIn => (
                format!("<LogonTrigger><UserId>{account}</UserId></LogonTrigger>"),
                "InteractiveToken",
            ),
        };
        format!(
            r#"<?xml version="1.0"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>envlink node</Description></RegistrationInfo>
  <Triggers>{trigger}</Triggers>
  <Principals>
    <Principal id="Owner">
      <UserId>{account}</UserId>
      <LogonType>{logon}</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>5</Priority>
  </Settings>
  <Actions Context="Owner">
    <Exec>
      <Command>{program}</Command>
      <Arguments>{home} service supervise --path {path}</Arguments>
    </Exec>
  </Actions>
</Task>
"#
        )
    }

    fn home_setting(&self, home: &str) -> String {
        format!("--home {}", xml(&argument(home)))
    }

    /// Only an administrator may register a task that runs while nobody is logged in.
    fn register(&self, service: &Service) -> io::Result<Option<EndsAtLogout>> {
        if service.lifetime == Lifetime::BeyondLogout && self.create(service).is_ok() {
            return Ok(None);
        }
        self.create(&Service { lifetime: Lifetime::WhileLoggedIn, ..service.clone() })?;
        let fix = "run `envlink service install` in an administrator's terminal; \
                   until then, leave the node's window open";
        Ok(Some(EndsAtLogout(fix.to_owned())))
    }

    fn start(&self) -> io::Result<()> {
        self.schtasks("/Run", &[])
    }

    fn stop(&self) -> io::Result<()> {
        // It may fail for a task that is not running, in words that depend on the language.
        self.schtasks("/End", &[]).or(Ok(()))
    }

    fn unregister(&self) -> io::Result<()> {
        if self.schtasks("/Query", &[]).is_ok() {
            self.schtasks("/Delete", &["/F"])?;
        }
        std::fs::remove_file(&self.file)
    }

    fn log_command(&self, home: &Home) -> String {
        format!("Get-Content -Tail 10 {}", shell::quote(&home.log()))
    }
}

/// The encoding that `schtasks` reads.
pub(super) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Quotes one argument. A path contains no quote, and a trailing backslash must not escape the closing
/// one.
fn argument(text: &str) -> String {
    let backslashes = &text[text.trim_end_matches('\\').len()..];
    format!("\"{text}{backslashes}\"")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_that_ends_in_a_backslash_stays_one_argument() {
        assert_eq!(super::argument(r"C:\a b;C:\node\"), r#""C:\a b;C:\node\\""#);
    }
}
