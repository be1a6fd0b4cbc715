//! Whether this machine can have sandboxes, and what to do if it cannot.

#[path = "linux/bubblewrap.rs"]
mod bubblewrap;
#[path = "linux/inside.rs"]
mod inside;
#[path = "linux/memory.rs"]
mod memory;
#[path = "linux/restrict.rs"]
mod restrict;
#[path = "linux/seccomp.rs"]
mod seccomp;
#[path = "linux/sockets.rs"]
mod sockets;

pub(crate) use self::inside::enter_if_first;
pub use self::inside::run_if_asked;
pub use self::restrict::restricted;
pub use self::sockets::{ControlListener, Loopback, Sockets};
use super::{Mounts, Sandbox, Unavailable};

const APPARMOR_RULE: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_FIX: &str = "as root, put `abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` \
    in /etc/apparmor.d/bwrap, and run `apparmor_parser -r /etc/apparmor.d/bwrap`";

/// Makes the checks that need no sandbox to be started.
pub fn check(sandbox: &Sandbox) -> Result<(), Unavailable> {
    if rustix::process::geteuid().is_root() {
        return Err(Unavailable::new("the node runs as root", "run it as an ordinary user"));
    }
    if bubblewrap::program().is_err() {
        let fix =
            "install it, as with `sudo apt install bubblewrap` or `sudo dnf install bubblewrap`";
        return Err(Unavailable::new("bubblewrap is not installed", fix));
    }
    if restricted(&Mounts::default(), || (), || ()).is_err() {
        let fix = "use Linux 5.19 or later, with landlock in the lsm= boot option";
        return Err(Unavailable::new("the kernel has no Landlock", fix));
    }
    if sandbox.gpu && bubblewrap::gpu_devices().next().is_none() {
        return Err(Unavailable::new("this machine has no GPU device", "leave --gpu out"));
    }
    Ok(())
}

/// `said` is why one did not start.
pub fn diagnose(said: &str) -> Unavailable {
    let is_apparmor = std::fs::read_to_string(APPARMOR_RULE).is_ok_and(|rule| rule.trim() == "1");
    let fix = match said {
        _ if said.contains(memory::NOT_LIMITED) => {
            "leave --memory out, or run the node under a systemd user session with cgroup v2"
        }

        _ if said.contains("Unknown option") => "install bubblewrap 0.8 or later",
        _ if is_apparmor => APPARMOR_FIX,
        _ => {
            "let this user make user namespaces: check `sysctl user.max_user_namespaces`, or run the node \
             outside its container"
        }
    };
    Unavailable::new(said.trim().lines().last().unwrap_or("it did not start"), fix)
}
