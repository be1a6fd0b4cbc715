//! The command line that makes a sandbox.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::inside;
use crate::sandbox::toolchains::named_like;
use crate::sandbox::{HOME, Mounts, NODE_HOME, PROGRAMS, Sandbox, toolchains};
use crate::{private, program};

const OPTIONS: &str = "--unshare-user --unshare-ipc --unshare-pid --unshare-net --unshare-uts --unshare-cgroup-try \
    --disable-userns --as-pid-1 --die-with-parent --hostname sandbox --proc /proc --dev /dev";

/// Folders in memory, with their sizes in MiB.
const TEMPORARY: [(&str, u64); 3] = [("/tmp", 2_048), ("/dev/shm", 1_024), (NODE_HOME, 1)];

/// What programs need of `/etc`. The rest can name this machine's users, networks and keys.
const SETTINGS: &str = "alternatives crypto-policies fonts ld.so.cache localtime mime.types os-release pki/ca-trust \
    pki/tls/cert.pem pki/tls/certs pki/tls/openssl.cnf ca-certificates/extracted protocols services ssl/cert.pem \
    ssl/certs ssl/openssl.cnf";

const GPU_DEVICES: [&str; 4] = ["dri", "dxg", "kfd", "nvidia"];

impl Sandbox {
    /// Runs `program` in it, with no network at all. The caller adds the arguments.
    pub fn command(&self, program: &str) -> io::Result<Command> {
        let mut command = self.for_envlink()?;
        command.args([inside::ARGUMENT, program]);
        Ok(command)
    }

    /// The caller adds the arguments that make envlink a supervisor.
    pub(crate) fn for_supervisor(&self) -> io::Result<Command> {
        let mut command = self.for_envlink()?;
        command.envs(inside::variables(self));
        Ok(command)
    }

    fn for_envlink(&self) -> io::Result<Command> {
        let (mut command, envlink) = (Command::new(program()?), program::as_file()?);
        // Its own options clear the environment too late: its first process would still have it.
        command.env_clear().current_dir("/").process_group(0).args(OPTIONS.split(' '));
        for (folder, mib) in TEMPORARY {
            command.args(["--size", &(mib << 20).to_string(), "--tmpfs", folder]);
        }
        let (system, own) = (system(), &self.mounts);
        let links = [(envlink.clone(), Path::new(PROGRAMS).join("envlink"))];
        let files = accounts()?.into_iter().chain([(envlink.clone(), envlink.clone())]);
        let mut read = Vec::from_iter(system.read.into_iter().chain(files).chain(own.read.clone()));
        // Outermost first, so that none hides another.
        read.sort_by(|(_, one), (_, other)| one.cmp(other));
        read.dedup_by(|inner, outer| {
            inner.0 == inner.1 && outer.0 == outer.1 && inner.0.starts_with(&outer.0)
        });
        let is_hidden = |link: &Path| read.iter().any(|(_, inside)| link.starts_with(inside));
        let links = system
            .links
            .iter()
            .chain(&own.links)
            .chain(&links)
            .filter(|(_, link)| !is_hidden(link));
        let devices = gpu_devices().filter(|_| self.gpu).map(|device| (device.clone(), device));
        let devices = Vec::from_iter(devices);

        let all = (links.map(|link| ("--symlink", link)))
            .chain(read.iter().map(|mount| ("--ro-bind-try", mount)))
            .chain(own.write.iter().map(|mount| ("--bind", mount)))
            .chain(devices.iter().map(|device| ("--dev-bind", device)));
        for (option, (from, to)) in all {
            command.arg(option).arg(from).arg(to);
        }
        for folder in &own.hidden {
            command.arg("--tmpfs").arg(folder).arg("--remount-ro").arg(folder);
        }
        if self.gpu {
            command.args(["--ro-bind", "/sys", "/sys"]);
        }
        // Either could otherwise fill half of the memory.
        command.args(["--remount-ro", "/dev", "--remount-ro", "/"]);
        command.arg("--chdir").arg(&self.folder).arg("--").arg(envlink);
        Ok(command)
    }
}

pub(super) fn program() -> io::Result<PathBuf> {
    which::which("bwrap").map_err(io::Error::other)
}

/// The system's programs, and their settings.
fn system() -> Mounts {
    let mut mounts = Mounts::default();
    for folder in toolchains::SYSTEM {
        match std::fs::read_link(folder) {
            Ok(target) => mounts.links.push((target, folder.into())),
            Err(_) => mounts.read(folder),
        }
    }
    let etc = Path::new("/etc");
    SETTINGS.split(' ').for_each(|name| mounts.read(etc.join(name)));
    named_like(etc, &["java"]).for_each(|folder| mounts.read(folder));
    mounts.read.retain(|(path, _)| path.exists());
    mounts
}

pub(super) fn gpu_devices() -> impl Iterator<Item = PathBuf> {
    named_like(Path::new("/dev"), &GPU_DEVICES)
}

/// Files that name one user and one host, in place of this machine's.
fn accounts() -> io::Result<Vec<(PathBuf, PathBuf)>> {
    static ARE_WRITTEN: Mutex<bool> = Mutex::new(false);
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let files = [
        ("passwd", format!("sandbox:x:{user}:{group}::{HOME}:/bin/sh\n")),
        ("group", format!("sandbox:x:{group}:\n")),
        ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".to_owned()),
    ];
    let folder = program::as_file()?.with_file_name("etc");
    let mut are_written = ARE_WRITTEN.lock().unwrap_or_else(PoisonError::into_inner);
    if !*are_written {
        private::folder(&folder)?;
        files.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
        *are_written = true;
    }
    Ok(files.map(|(name, _)| (folder.join(name), Path::new("/etc").join(name))).into())
}
