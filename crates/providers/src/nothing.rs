//! A provider whose runs complete at once, so that a benchmark measures only the way there and back.

use envlink_lifecycle::{Outcome, RunEvent, RunSpec};
use envlink_platform::Home;
use envlink_policy::{ProviderId, Result};

use crate::{Provider, RunControl, Settings};

pub(crate) const NAME: &str = "nothing";

pub(crate) fn provider(home: &Home) -> Result<Provider> {
    Ok(Provider {
        id: NAME.parse()?,
        ..Provider::new(ProviderId::shell(), Settings::default(), home)?
    })
}

/// A task whose first word is a number gets a result of that many bytes, up to 64 KiB.
pub(crate) async fn run(spec: &RunSpec, control: &RunControl) -> Outcome {
    if let Some(Ok(length @ 1..)) = spec.prompt.split(' ').next().map(str::parse::<u16>) {
        control.emit(RunEvent::Output { bytes: vec![b'x'; length.into()], stderr: false }).await;
    }
    Outcome::completed(None)
}
