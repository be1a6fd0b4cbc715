//! An OpenSSH server with keys of its own, and a master connection to it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::line::Line;
use crate::process::{Server, output};
use crate::{Bench, Result};

pub(crate) struct Ssh {
    config: PathBuf,
    /// The master goes before its server.
    _processes: [Server; 2],
}

impl Ssh {
    pub(crate) fn start(bench: &Bench, line: Option<&Line>) -> Result<Self> {
        let folder = bench.folder.path();
        for key in ["host", "user"] {
            output(
                Command::new("ssh-keygen")
                    .args(["-q", "-t", "ed25519", "-N", "", "-f"])
                    .arg(folder.join(key)),
            )?;
        }
        let (address, at) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, folder.display());
        let port = line.map_or(Ok(address), |line| line.to(address))?.port();
        // With a home of its own, the shell reads none of the user's start-up files.
        let server = format!(
            "ListenAddress {address}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\n\
             AuthenticationMethods publickey\nStrictModes no\nPidFile none\nPermitUserRC no\nSetEnv HOME={at}\n\
             Subsystem sftp internal-sftp\nMaxSessions 200\n"
        );
        let client = format!(
            "HostName 127.0.0.1\nPort {port}\nIdentityFile {at}/user\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile {at}/known\nStrictHostKeyChecking accept-new\nBatchMode yes\nLogLevel error\n\
             ControlPath {at}/master\n"
        );
        let config = folder.join("ssh_config");
        fs::write(folder.join("sshd_config"), server)?;
        fs::write(&config, client)?;

        let server = Server::start(
            Command::new("/usr/sbin/sshd").args(["-D", "-f"]).arg(folder.join("sshd_config")),
        )?;
        wait_until(|| TcpStream::connect(address).is_ok())?;
        let master =
            Server::start(Command::new("ssh").arg("-F").arg(&config).args(["-M", "-N", "box"]))?;
        wait_until(|| folder.join("master").exists())?;
        Ok(Self { config, _processes: [master, server] })
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program("ssh");
        command.args(["box", line]);
        command
    }

    /// `ssh` or `scp`, which knows this server as "box".
    pub(crate) fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command.arg("-F").arg(&self.config);
        command
    }

    pub(crate) fn rsync(&self) -> Command {
        let mut command = Command::new("rsync");
        command.arg(format!("--rsh=ssh -F '{}'", self.config.display()));
        command
    }
}

fn wait_until(is_up: impl Fn() -> bool) -> Result {
    let mut tries = (0..150).inspect(|_| std::thread::sleep(Duration::from_millis(100)));
    if tries.any(|_| is_up()) { Ok(()) } else { Err("ssh did not connect".into()) }
}
