//! What envlink makes is read by the programs that it is made for. A machine need not have those, so
//! these tests run only when asked: `cargo test --workspace --test end_to_end other_tools -- --ignored`.

use crate::harness::*;
use crate::repository::sh;
use crate::service::{LAUNCHD, Managed, SYSTEMD, TASK_SCHEDULER};

const RENEW: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../certs/renew.sh");
/// Each character is special to one of the formats.
const ODD_HOME: &str = "a b%h$HOME&<c>\\d";

/// Runs a script with the PATH of whoever runs the tests.
#[track_caller]
fn script(machine: &Machine, script: &str) -> Finished {
    let mut command = machine.program("sh");
    let folder = std::path::Path::new(ENVLINK).parent().unwrap().display();
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    Started::new(command.args(["-ec", script]), b"").finish()
}

#[test]
#[ignore = "needs openssl"]
fn a_renewed_certificate_keeps_the_links_in_both_directions() {
    let (laptop, mut target) = linked("--access full-access");
    target.link_to(&laptop, "--access full-access");
    let authority =
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=team -keyout ca.key -out ca.crt";
    script(&target, authority).exited(0);

    for (options, issuer) in
        [("--days 30", "envlink node"), ("--ca ca.crt --ca-key ca.key", "team")]
    {
        let before = target.read("home/state/node.crt");
        assert_says!(script(&target, &format!("{RENEW} {options}")).exited(0).stdout, target.id());
        assert_ne!(target.read("home/state/node.crt"), before);
        let read = script(&target, "openssl x509 -in ../home/state/node.crt -noout -issuer");
        assert_says!(read.exited(0).stdout, issuer);

        target.shut_down();
        target.serve();
        laptop.ok(&format!("run {ON_BOX} true"));
        target.ok("run --on laptop --provider shell true");
    }
    script(&target, "openssl verify -CAfile ca.crt ../home/state/node.crt").exited(0);
}

#[test]
#[ignore = "needs openssl"]
fn a_renewal_that_fails_leaves_the_certificate_as_it_was() {
    let machine = Machine::start("box");
    machine.write("work/junk", "no certificate");
    let state = || sh(&machine, "home/state", "ls; cat node.crt node.key");
    let before = state();
    for options in
        ["--days soon", "--days 0", "--ca junk", "--ca junk --ca-key junk", "--home .", "--days"]
    {
        assert_says!(script(&machine, &format!("{RENEW} {options}")).exited(2).stderr, "help: ");
        assert_eq!(state(), before, "{options}");
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_can_explore_and_call_the_control_socket() {
    let machine = Machine::start("box");
    let grpcurl = |rest: &str| {
        script(
            &machine,
            &format!("grpcurl -plaintext unix://$ENVLINK_HOME/run/control.sock {rest}"),
        )
        .exited(0)
    };
    assert_says!(grpcurl("list").stdout, "envlink.v1.ControlService\n");
    assert_says!(grpcurl("describe").stdout, "rpc Diagnose");
    assert_has!(grpcurl("grpc.health.v1.Health/Check").json(), { "status": "SERVING" });
    assert_has!(grpcurl("envlink.v1.ControlService/GetStatus").json(), { "label": "box" });
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_reads_the_unit_as_it_was_meant() {
    let machine = Managed::by(SYSTEMD);
    machine.write(
        "work/envlink.service",
        &machine.ok(&format!("service install --dry-run --home '/{ODD_HOME}'")),
    );
    // It reports an unknown key without failing, so anything that it says about the unit counts.
    let complaints = script(&machine, "systemd-analyze verify ./envlink.service").exited(0).stderr;
    assert!(!complaints.contains("envlink"), "{complaints}");
    let read = script(&machine, "SYSTEMD_LOG_LEVEL=debug systemd-analyze verify ./envlink.service");
    assert_says!(read.exited(0).stdout, format!("Environment: ENVLINK_HOME=/{ODD_HOME}\n"));
}

#[test]
#[ignore = "needs xmllint"]
fn the_definitions_for_macos_and_windows_are_xml_that_holds_the_home_as_it_is() {
    for manager in [LAUNCHD, TASK_SCHEDULER] {
        let machine = Managed::by(manager);
        machine.write(
            "work/it.xml",
            &machine.ok(&format!("service install --dry-run --home '/{ODD_HOME}'")),
        );
        let read = script(&machine, "xmllint --nonet --xpath 'string(/)' it.xml").exited(0);
        assert_says!(read.stdout, format!("/{ODD_HOME}"));
    }
}

#[test]
#[ignore = "needs bash and man"]
fn bash_completes_a_command_and_man_shows_its_page() {
    let machine = Machine::new("box");
    let complete = "envlink completions bash > it; bash -c '. ./it; COMP_WORDS=(envlink service ins); \
                    COMP_CWORD=2; _clap_complete_envlink envlink ins service; echo $COMPREPLY'";
    assert_eq!(script(&machine, complete).exited(0).stdout, "install\n");

    machine.ok("man pages/man1");
    assert_says!(script(&machine, "man -M pages envlink").exited(0).stdout, "envlink-doctor(1)");
    assert_says!(
        script(&machine, "man -M pages envlink-service-install").exited(0).stdout,
        "--dry-run"
    );
}
