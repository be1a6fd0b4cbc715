//! A node's secrets are its OS user's alone, and its identity is its key.

use std::os::unix::fs::PermissionsExt;

use envlink_mesh::Invite;
use serde_json::Value;

use crate::harness::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../certs/use-key.sh");

#[test]
fn keys_tokens_and_the_socket_are_closed_to_other_users() {
    let (laptop, _target) = linked("--access auto");
    let mut names = Vec::new();
    for folder in ["home/state", "home/run"].map(|folder| laptop.path(folder)) {
        for path in
            std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).chain([folder])
        {
            assert_eq!(
                path.metadata().unwrap().permissions().mode() & 0o077,
                0,
                "{}",
                path.display()
            );
            names.push(path.file_name().unwrap().to_owned());
        }
    }
    assert!(
        ["node.key", "store.db", "store.db-wal", "control.sock"]
            .iter()
            .all(|name| names.contains(&name.into()))
    );
}

#[test]
fn no_secret_is_logged_or_shown_and_the_issuer_keeps_only_hashes() {
    let [mut laptop, mut target] = ["laptop", "box"].map(|label| {
        let mut machine = Machine::new(label);
        machine.env.push(("RUST_LOG".into(), "trace".into()));
        machine.serve();
        machine
    });
    let invite = target.invite("--access full-access");
    laptop.ok(&format!("link {invite}"));
    laptop.ok("run --on box --provider shell true");

    let store = |machine: &Machine| {
        let bytes = ["store.db", "store.db-wal"]
            .map(|name| std::fs::read(machine.path("home/state").join(name)).unwrap());
        String::from_utf8_lossy(&bytes.concat()).into_owned()
    };
    let token = store(&laptop).split("\"token\":\"").nth(1).unwrap()[..64].to_owned();
    let key = target.read("home/state/node.key").lines().nth(1).unwrap().to_owned();
    let code = Invite::find(&invite).unwrap().code;

    let mut seen = store(&target);
    for machine in [&mut laptop, &mut target] {
        seen.extend(
            ["status", "links", "audit", "tasks", "threads"]
                .map(|command| machine.json(command).to_string()),
        );
        let log = machine.shut_down();
        assert_says!(log, "TRACE");
        seen += &log;
    }
    for secret in [invite.trim(), code.expose(), &token, &key] {
        assert!(!seen.contains(secret));
    }
}

#[test]
fn a_key_that_is_brought_along_becomes_the_identity() {
    let laptop = Machine::start("laptop");
    for algorithm in [&rcgen::PKCS_ED25519, &rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_RSA_SHA256]
    {
        let (mut target, key) =
            (Machine::new("box"), rcgen::KeyPair::generate_for(algorithm).unwrap());
        target.write("work/own.pem", &key.serialize_pem());
        use_key(&target, &["own.pem"]).exited(0);
        target.serve();

        let expected =
            envlink_crypto::fingerprint(rcgen::PublicKeyData::subject_public_key_info(&key));
        assert_has!(laptop.link_to(&target, "--access auto"), { "environmentId": expected, "status": "reachable" });
    }
}

#[test]
fn the_script_replaces_an_identity_only_when_told_to_and_keeps_the_old_key() {
    let mut machine = Machine::start("box");
    let (before, old_key) = (machine.id(), machine.read("home/state/node.key"));
    machine.write("work/own.pem", &rcgen::KeyPair::generate().unwrap().serialize_pem());
    machine.write("work/junk.pem", "not a key");
    machine.shut_down();

    assert_says!(use_key(&machine, &["own.pem"]).exited(2).stderr, "--replace");
    assert_says!(
        use_key(&machine, &["--replace", "junk.pem"]).exited(2).stderr,
        "no unencrypted private key"
    );
    assert_eq!(machine.read("home/state/node.key"), old_key);

    let kept = use_key(&machine, &["--replace", "own.pem"]).exited(0).stdout;
    let kept =
        kept.lines().find_map(|line| line.strip_prefix("The old identity is kept in ")).unwrap();
    assert_eq!(std::fs::read_to_string(format!("{kept}/node.key")).unwrap(), old_key);
    machine.serve();
    assert_ne!(Value::from(before), machine.json("status")["environmentId"]);
}

fn use_key(machine: &Machine, arguments: &[&str]) -> Finished {
    Started::new(machine.program("sh").arg(SCRIPT).args(arguments), b"").finish()
}

#[test]
fn a_leaked_key_is_replaced_as_the_manual_says() {
    let (mut laptop, target) = linked("--access full-access");
    target.link_to(&laptop, "--access full-access");
    let leaked = laptop.id();

    target.ok("revoke laptop");
    target.ok("unlink laptop");
    laptop.shut_down();
    for file in ["node.key", "node.crt"] {
        std::fs::remove_file(laptop.path("home/state").join(file)).unwrap();
    }
    laptop.serve();
    assert_ne!(laptop.id(), leaked);
    assert_eq!(each(&laptop.json("project list")["projects"], "name"), ["app", "scratch"]);

    laptop.link_to(&target, "--access full-access");
    let back = target.link_to(&laptop, "--access full-access");
    laptop.ok(&format!("run {ON_BOX} true"));
    target.ok(&format!("run --on {} --provider shell true", text(&back["label"])));
}
