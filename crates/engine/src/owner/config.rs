//! What follows from a config that has been read again.

use envlink_policy::{Action, Actor, words};

use crate::audit::{self, About};
use crate::effect::Topic;
use crate::failure::Result;
use crate::txn::Txn;
use crate::{notifications, threads};

/// Call once the engine has the new settings. `changed` is the keys that differ.
pub fn reloaded(txn: &mut Txn<'_>, changed: &[String]) -> Result<()> {
    let what = format!("reloaded the config, with changes to {}", words::list(changed, "and"));
    audit::record(txn, &Actor::Owner, Action::Reloaded, About::default(), what)?;
    notifications::forget_other_channels(txn)?;
    threads::stop::enforce_ceiling(txn)?;
    // The terms of every link include the ceiling.
    [Topic::Settings, Topic::Grants, Topic::Work].into_iter().for_each(|topic| txn.publish(topic));
    threads::settle::admit_runs(txn)
}
