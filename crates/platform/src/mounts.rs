//! Telling a network file system from a local one.

use std::path::Path;

#[cfg(unix)]
const NETWORK: &[&str] = &[
    "afpfs",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.ceph-fuse",
    "fuse.glusterfs",
    "fuse.sshfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "panfs",
    "smb3",
    "smbfs",
    "webdav",
    "wekafs",
];

/// The kind of network file system that `path` is on, if it is on one. `path` has no links in it.
#[cfg(target_os = "linux")]
pub fn network_file_system(path: &Path) -> Option<String> {
    network_mount(procfs::process::Process::myself().ok()?.mountinfo().ok()?, path)
}

/// The kind of network file system that `path` is on, if it is on one.
#[cfg(all(unix, not(target_os = "linux")))]
pub fn network_file_system(path: &Path) -> Option<String> {
    let name = rustix::fs::statfs(path).ok()?.f_fstypename.map(|letter| letter as u8);
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?;
    NETWORK.contains(&name).then(|| name.to_owned())
}

/// The kind of network file system that `path` is on, if it is on one. A mapped drive resolves to its share.
#[cfg(windows)]
pub fn network_file_system(path: &Path) -> Option<String> {
    use std::path::{Component, Prefix};
    let Component::Prefix(prefix) = path.components().next()? else { return None };
    matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)).then(|| "SMB".to_owned())
}

/// Of two mounts at one place, the later is on top.
#[cfg(target_os = "linux")]
fn network_mount(mounts: procfs::process::MountInfos, path: &Path) -> Option<String> {
    let around = mounts.into_iter().filter(|mount| path.starts_with(&mount.mount_point));
    let kind = around.max_by_key(|mount| mount.mount_point.as_os_str().len())?.fs_type;
    NETWORK.contains(&kind.as_str()).then_some(kind)
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn the_innermost_mount_decides() {
    let table = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
                 30 22 0:40 / /home rw - autofs auto.home rw\n\
                 31 30 0:41 / /home rw - nfs4 server:/home rw\n\
                 32 31 0:42 / /home/me/local rw - tmpfs tmpfs rw\n";
    let kind = |path| {
        network_mount(procfs::FromBufRead::from_buf_read(table.as_bytes()).ok()?, Path::new(path))
    };
    let kinds = ["/home/me/.local", "/home/me/local/envlink", "/homes"].map(kind);
    assert_eq!(kinds, [Some("nfs4".to_owned()), None, None]);
}
