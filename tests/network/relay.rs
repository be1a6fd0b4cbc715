//! `iroh-relay`, set up as `deploy/` says, but with a certificate of the test's own.

use tempfile::TempDir;

use crate::harness::{Started, eventually};
use crate::internet::{Host, Internet};

pub(crate) const URL: &str = "https://relay.test";
pub(crate) const TOKEN: &str = "the-relays-own-token";

pub(crate) struct Relay {
    process: Option<Started>,
    host: Host,
    folder: TempDir,
}

impl Relay {
    pub(crate) fn on(internet: &Internet) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config: toml::Table = include_str!("../../deploy/iroh-relay.toml").parse().unwrap();
        let tls = config["tls"].as_table_mut().unwrap();
        tls["hostname"] = "relay.test".into();
        tls["cert_mode"] = "Manual".into();
        tls["cert_dir"] = folder.path().to_str().unwrap().into();
        let made = rcgen::generate_simple_self_signed(["relay.test".to_owned()]).unwrap();
        for (name, content) in [
            ("relay.toml", config.to_string()),
            ("default.crt", made.cert.pem()),
            ("default.key", made.signing_key.serialize_pem()),
        ] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let mut relay = Self { process: None, host: internet.core.clone(), folder };
        relay.start();
        relay
    }

    /// What a node's `config.toml` needs in order to use it.
    pub(crate) fn config(&self) -> String {
        let certificate = self.folder.path().join("default.crt");
        format!("[relay]\nurl = '{URL}'\ntoken = '{TOKEN}'\nca_file = '{}'", certificate.display())
    }

    pub(crate) fn start(&mut self) {
        let program = std::env::var("ENVLINK_RELAY_PROGRAM").expect("tests/network/run sets this");
        let mut command = self.host.command(&program);
        command.arg("--config-path").arg(self.folder.path().join("relay.toml"));
        let process = Started::new(command.env("IROH_RELAY_ACCESS_TOKEN", TOKEN), b"");
        eventually(
            || self.host.sh("ss -Hltn") + &process.stderr(),
            |sockets| sockets.contains(":443 "),
        );
        self.process = Some(process);
    }

    pub(crate) fn kill(&mut self) {
        self.process = None;
    }
}
