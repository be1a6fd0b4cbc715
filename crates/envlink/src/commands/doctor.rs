//! `doctor`.

use envlink_api::{Diagnose, Diagnosis, Finding, Verdict};
use envlink_client::Client;
use envlink_platform::Home;
use envlink_policy::{Code, Result};

use super::service;
use crate::output::{Exit, Output};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  envlink doctor\n  envlink doctor --on box\n\nIt starts each agent, but sends no prompt. It exits with 1 if it finds a problem."
)]
pub(crate) struct Doctor {
    /// Check this linked machine, as far as your access there allows
    #[arg(long, value_name = "PEER")]
    on: Option<String>,
}

impl Doctor {
    pub(crate) async fn run(self, home: &Home, client: &Client, output: Output) -> Result<Exit> {
        let diagnosis = match client.call(Diagnose { environment: self.on.clone() }).await {
            Ok(diagnosis) if self.on.is_some() => diagnosis,
            Ok(diagnosis) => with_version(diagnosis),
            Err(error) if self.on.is_some() => return Err(error),
            // The owner needs a diagnosis most when the node is down or its store fails.
            Err(error)
                if matches!(error.code, Code::NodeUnreachable | Code::OrchestrationError) =>
            {
                let mut diagnosis = envlink_node::examine_stopped(home);
                let is_stopped = client.found_no_node(&error);
                let error =
                    if is_stopped { error.help(service::how_to_start(home)) } else { error };
                // A running node is itself what occupies the port.
                diagnosis.findings.retain(|finding| is_stopped || finding.check != "listen");
                diagnosis.findings.insert(0, Finding::failed("node", error.code.as_str(), error));
                diagnosis
            }
            Err(error) => return Err(error),
        };
        output.result(&diagnosis, |diagnosis| text(diagnosis, self.on.as_deref()))?;
        Ok(if count(&diagnosis, Verdict::Problem) == 0 { Exit::Done } else { Exit::NotCompleted })
    }
}

fn with_version(mut diagnosis: Diagnosis) -> Diagnosis {
    let own = env!("CARGO_PKG_VERSION");
    if diagnosis.version != own {
        let message = format!("it runs version {}, and this program is {own}", diagnosis.version);
        let help = "run `envlink service restart`, or start `envlink serve` again";
        diagnosis.findings.insert(0, Finding::warning("node", "node_outdated", message, help));
    }
    diagnosis
}

fn text(diagnosis: &Diagnosis, peer: Option<&str>) -> String {
    let name = |finding: &Finding| match &finding.subject {
        Some(subject) => format!("{} {subject}", finding.check),
        None => finding.check.clone(),
    };
    let names = diagnosis.findings.iter().map(|finding| name(finding).chars().count());
    let width = names.max().unwrap_or(0);

    let mut text = String::new();
    for finding in &diagnosis.findings {
        let Finding { verdict, message, help, .. } = finding;
        text += &format!("{verdict:7}  {:width$}  {message}", name(finding));
        text += &match (help, verdict) {
            (None, _) => "\n".to_owned(),
            (Some(help), Verdict::Ok) => format!("; {help}\n"),
            (Some(help), _) => format!("\n{:7}  {:width$}  fix: {help}\n", "", ""),
        };
    }
    let counts =
        [Verdict::Problem, Verdict::Warning].map(|verdict| match count(diagnosis, verdict) {
            0 => format!("no {verdict}s"),
            1 => format!("1 {verdict}"),
            many => format!("{many} {verdict}s"),
        });
    let has_fix = diagnosis.findings.iter().any(|finding| finding.verdict != Verdict::Ok);
    let place = peer.filter(|_| has_fix).map(|peer| format!(". Each fix is for {peer}'s owner"));
    format!("{text}\nFound {}{}.", counts.join(" and "), place.unwrap_or_default())
}

fn count(diagnosis: &Diagnosis, verdict: Verdict) -> usize {
    diagnosis.findings.iter().filter(|finding| finding.verdict == verdict).count()
}
