//! `service`, against a stand-in for each manager that is all there is on the PATH. The nodes are real.

use std::ops::Deref;
use std::path::Path;

use rustix::process::Signal;

use crate::harness::*;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub(crate) const SYSTEMD: &[&str] = &["systemctl", "loginctl"];
pub(crate) const LAUNCHD: &[&str] = &["launchctl"];
pub(crate) const TASK_SCHEDULER: &[&str] = &["schtasks"];

/// A machine with a service manager, which ends its service when the test does.
pub(crate) struct Managed(pub(crate) Machine);

impl Managed {
    pub(crate) fn by(programs: &[&str]) -> Self {
        let mut machine = Machine::new("box");
        machine.configure(&format!("label = 'box'\nlisten = '{}'\n", machine.address));
        std::fs::create_dir(machine.path("bin")).unwrap();
        for program in programs {
            let stand_in = Path::new(ROOT).join("tests/service/manager.sh");
            std::os::unix::fs::symlink(stand_in, machine.path("bin").join(program)).unwrap();
        }
        let path = format!("{0}:.:/opt/agents:{0}", machine.path("bin").display());
        let env = [("PATH", path.as_str()), ("USERDOMAIN", "WORKGROUP"), ("USERNAME", "me")];
        machine.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        Self(machine)
    }

    /// The calls since the last look, with `UID` and `~` for what differs between runs.
    fn calls(&self) -> Vec<String> {
        let calls = self.read("calls");
        self.write("calls", "");
        let user = rustix::process::getuid().as_raw().to_string();
        let calls = calls.replace(self.path("").to_str().unwrap(), "~/").replace(&user, "UID");
        calls.lines().map(String::from).collect()
    }
}

impl Deref for Managed {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.0
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        let pid = self.read("pid").trim().parse().ok().and_then(rustix::process::Pid::from_raw);
        let _ = pid.map(|pid| rustix::process::kill_process(pid, Signal::KILL));
    }
}

#[test]
fn a_service_runs_with_the_installers_path_takes_up_a_new_config_and_leaves_its_records() {
    for manager in [SYSTEMD, LAUNCHD, TASK_SCHEDULER] {
        let machine = Managed::by(manager);
        let installed = machine.json("service install");
        assert_has!(installed, { "label": "box", "environmentId": machine.id(), "outlivesLogout": true });
        // Those of the user's login follow.
        let path = machine.ok("run --provider shell --mode full-access 'echo $PATH'");
        let own = Vec::from_iter(path.trim().split(':').take(2));
        assert_eq!(own, [machine.path("bin").to_str().unwrap(), "/opt/agents"]);

        machine.configure(&format!("label = 'renamed'\nlisten = '{}'", machine.address));
        assert_has!(machine.json("service restart"), { "label": "renamed" });
        assert_says!(machine.ok("service install"), "Next: `envlink doctor`");

        assert_has!(machine.json("service uninstall"), { "removed": true });
        assert!(!Path::new(text(&installed["file"])).exists());
        machine.fails(4, "status");
        assert_has!(machine.json("service uninstall"), { "removed": false });
        assert_says!(machine.fails(2, "service restart")["help"], "service install");
        assert_has!(machine.json("service install"), { "environmentId": installed["environmentId"] });
    }
}

#[test]
fn each_manager_is_told_to_keep_the_node_beyond_a_logout() {
    let calls = |manager, flags: &str| {
        let machine = Managed::by(manager);
        machine.ok(&format!("service install {flags}"));
        machine.calls()
    };
    assert_eq!(
        calls(SYSTEMD, ""),
        [
            "systemctl --user daemon-reload",
            "systemctl --user enable envlink.service",
            "loginctl show-user UID --property=Linger",
            "loginctl --no-ask-password enable-linger UID",
            "loginctl show-user UID --property=Linger",
            "systemctl --user start envlink.service",
        ]
    );
    assert_eq!(
        calls(LAUNCHD, ""),
        [
            "launchctl enable user/UID/envlink",
            "launchctl bootstrap user/UID ~/Library/LaunchAgents/envlink.plist"
        ]
    );
    assert_eq!(
        calls(TASK_SCHEDULER, ""),
        [
            "schtasks /Create /TN envlink-me /XML ~/AppData/Local/envlink/task.xml /F",
            "schtasks /Run /TN envlink-me"
        ]
    );
    assert_says!(calls(LAUNCHD, "--while-logged-in")[1], "bootstrap gui/UID");
    assert!(!calls(SYSTEMD, "--while-logged-in").concat().contains("enable-linger"));
}

#[test]
fn a_node_that_will_end_at_logout_says_so_and_how_to_fix_that() {
    for (manager, fix) in
        [(SYSTEMD, "sudo loginctl enable-linger"), (TASK_SCHEDULER, "administrator")]
    {
        let machine = Managed::by(manager);
        machine.write("not-admin", "");
        let installed = machine.run("service install --json").exited(0);
        assert_has!(installed.json(), { "outlivesLogout": false });
        assert_says!(installed.stderr, fix);
    }
}

#[test]
fn a_secret_of_the_shells_is_named_and_not_copied() {
    let mut machine = Managed::by(SYSTEMD);
    machine.0.env.push(("SOME_API_KEY".into(), "hunter2".into()));
    let installed = machine.run("service install").exited(0);
    assert_says!(installed.stderr, "does not get SOME_API_KEY");
    let unit = machine.read(".config/systemd/user/envlink.service");
    assert!(unit.contains("ExecStart") && !(unit + &installed.stderr).contains("hunter2"));
}

#[test]
fn nothing_is_installed_where_it_would_not_run() {
    let refusal = |machine: &Machine| {
        let error = machine.fails(2, "service install");
        assert!(!machine.path(".config/systemd/user/envlink.service").exists());
        error["message"].clone()
    };
    assert_says!(refusal(&Managed::by(&[])), "no systemd, launchd or Task Scheduler");

    let (mut machine, other) = (Managed::by(SYSTEMD), Machine::start("other"));
    machine.write("no-bus", "");
    assert_says!(refusal(&machine), "Failed to connect to bus");
    machine.0.serve();
    assert_says!(refusal(&machine), "a node is already running");
    machine.0.shut_down();
    machine.configure(&format!("listen = '{}'", other.address));
    assert_says!(refusal(&machine), "the port is already in use");
}

#[test]
fn a_running_service_is_left_alone_for_a_mistyped_config_another_home_or_its_own_task() {
    let machine = Managed::by(SYSTEMD);
    machine.ok("service install");
    machine.calls();
    for action in ["install", "restart", "uninstall"] {
        let task = format!("run --provider shell --mode full-access '{ENVLINK} service {action}'");
        assert_says!(machine.run(&task).exited(1).stderr, "cannot stop its own node");
    }
    machine.configure("max_runtime_mode = 'atuo'");
    for action in ["install", "restart"] {
        assert_says!(machine.fails(2, &format!("service {action}"))["message"], "line 1");
    }
    for action in ["install", "restart", "uninstall"] {
        let error = machine.fails(2, &format!("service {action} --home ../other"));
        assert_says!(error["message"], "was not installed for the node in");
    }
    assert_eq!(machine.calls(), [""; 0]);
    assert_has!(machine.json("status"), { "label": "box" });
}

#[test]
fn a_running_service_is_left_alone_for_an_address_that_it_could_not_listen_on() {
    let (machine, other) = (Managed::by(SYSTEMD), Machine::start("other"));
    machine.ok("service install");
    let own = machine.json("status")["addresses"][0].take();
    let (_, port) = text(&own).rsplit_once(':').unwrap();
    machine.calls();
    // The first is set aside for examples, so no machine has it.
    for (listen, says) in [
        (format!("192.0.2.1:{port}"), "does not have that address"),
        (other.address.clone(), "already in use"),
    ] {
        machine.configure(&format!("listen = '{listen}'"));
        for action in ["install", "restart"] {
            assert_says!(machine.fails(2, &format!("service {action}"))["message"], says);
        }
    }
    assert_eq!(machine.calls(), [""; 0]);

    machine.configure(&format!("label = 'renamed'\nlisten = {own}"));
    assert_has!(machine.json("service restart"), { "label": "renamed" });
}

#[test]
fn a_service_that_is_left_stopped_says_so_and_what_to_type() {
    let machine = Managed::by(SYSTEMD);
    machine.ok("service install");
    machine.write("masked", "");
    for command in ["service restart", "service install"] {
        let error = machine.fails(2, command);
        assert_says!(error["message"], "the service is now stopped");
        assert_says!(error["help"], format!("`envlink {command}` again"));
    }
}

#[test]
fn a_thread_that_the_node_refuses_cannot_stop_it_either() {
    let mut machine = Managed::by(SYSTEMD);
    machine.ok("service install");
    let credential = format!("{}.gone.secret", machine.id());
    machine.0.env.push(("ENVLINK_CREDENTIAL".into(), credential));
    machine.calls();
    assert_says!(machine.fails(3, "service restart")["message"], "cannot stop its own node");
    assert_eq!(machine.calls(), [""; 0]);
}

#[test]
fn only_the_managers_failures_are_put_down_to_sudo() {
    let machine = Managed::by(SYSTEMD);
    let error = machine.fails(2, "service install --dry-run --home '/a\tb'");
    assert!(!error.to_string().contains("sudo"), "{error}");
    machine.write("no-bus", "");
    assert_says!(machine.fails(2, "service install")["help"], "sudo");
}

#[test]
fn the_supervisor_gives_the_node_its_path_and_a_log_and_starts_it_again() {
    let machine = Managed::by(&[]);
    let supervisor = machine.spawn("service supervise --path /opt/agents");
    // The shell's parent is its supervisor, whose parent is the node.
    let script = "echo $PATH; /bin/ps -o ppid= -p $PPID 2>/dev/null || /usr/bin/cut -d \" \" -f 4 /proc/$PPID/stat";
    for signal in [Signal::KILL, Signal::TERM] {
        let said = eventually(
            || machine.run(&format!("run --provider shell --mode full-access '{script}'")),
            |run| run.status == Some(0),
        );
        let (path, node) = said.stdout.split_once('\n').unwrap();
        let node = rustix::process::Pid::from_raw(node.trim().parse().unwrap()).unwrap();
        rustix::process::kill_process(node, signal).unwrap();
        assert_eq!(path.split(':').next(), Some("/opt/agents"));
    }
    supervisor.finish().exited(0);
    assert_says!(machine.read("home/node.log"), "accepted");
}

#[test]
fn the_definitions_in_deploy_are_what_the_command_writes() {
    for (manager, file, [program, home, path]) in [
        (
            SYSTEMD,
            "envlink.service",
            [
                "%h/.cargo/bin/envlink",
                "%h/.local/share/envlink",
                "%h/.cargo/bin:%h/.local/bin:/usr/local/bin:/usr/bin:/bin",
            ],
        ),
        (
            LAUNCHD,
            "envlink.plist",
            [
                "/Users/me/.cargo/bin/envlink",
                "/Users/me/Library/Application Support/envlink",
                "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin",
            ],
        ),
        (
            TASK_SCHEDULER,
            "envlink-task.xml",
            [
                r"C:\Users\me\.cargo\bin\envlink.exe",
                r"C:\Users\me\AppData\Local\envlink\data",
                r"C:\Windows\System32;C:\Windows\System32\WindowsPowerShell\v1.0;C:\Program Files\Git\cmd",
            ],
        ),
    ] {
        let machine = Managed::by(manager);
        let written = (machine.ok("service install --dry-run"))
            .replace(Path::new(ENVLINK).canonicalize().unwrap().to_str().unwrap(), program)
            .replace(machine.path("home").to_str().unwrap(), home)
            .replace(&format!("{}:/opt/agents", machine.path("bin").display()), path);
        let kept = std::fs::read_to_string(Path::new(ROOT).join("deploy").join(file));
        assert!(kept.unwrap_or_default() == written, "deploy/{file} should be:\n{written}");
        assert_eq!(machine.calls(), [""; 0]);
    }
}

#[test]
fn a_log_that_has_grown_is_rotated_once_however_it_was_opened() {
    let old = "old\n".repeat(3 << 20);
    for redirection in ["2>>", "2>"] {
        let mut machine = Machine::new("box");
        machine.write("home/old", &old);
        let start =
            format!(r#"exec {redirection}../home/node.log; cat ../home/old >&2; exec "$@""#);
        machine.launcher = ["sh", "-c", &start, "sh"].map(String::from).into();
        machine.serve();
        machine.ok("run --provider shell --mode full-access true");
        machine.shut_down();
        let log = machine.read("home/node.log");
        assert!(log.len() < 10_000 && log.contains("ended"), "{redirection}: {}", log.len());
        assert!(machine.read("home/node.log.1") == old, "{redirection}");
    }
}

#[test]
fn a_second_start_by_launchd_leaves_at_once() {
    assert_eq!(Machine::start("box").ok("serve --unless-running"), "");
}
