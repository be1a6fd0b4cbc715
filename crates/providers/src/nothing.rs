//! A provider whose runs complete at once, so that a benchmark measures only the way there and back.

use envlink_platform::Home;
use envlink_policy::{ProviderId, Result};

use crate::{Provider, Settings};

pub(crate) const NAME: &str = "nothing";

pub(crate) fn provider(home: &Home) -> Result<Provider> {
    Ok(Provider {
        id: NAME.parse()?,
        ..Provider::new(ProviderId::shell(), Settings::default(), home)?
    })
}
