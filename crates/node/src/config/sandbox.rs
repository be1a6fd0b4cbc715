//! The `[sandbox]` table. Its keys are the options of `invite --sandbox`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use envlink_platform::expand_tilde;
use envlink_policy::{AllowedHost, Error, Result, Sandbox};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Keys")]
pub struct SandboxTable(pub(crate) Sandbox);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, such as [sandbox]")]
struct Keys {
    allow_hosts: Vec<AllowedHost>,
    allow_read: Vec<PathBuf>,
    memory: Option<String>,
    gpu: bool,
}

impl TryFrom<Keys> for SandboxTable {
    type Error = Error;

    fn try_from(Keys { allow_hosts, allow_read, memory, gpu }: Keys) -> Result<Self> {
        let allow_read = allow_read.iter().map(|path| expand_tilde(path)).collect();
        let memory_mib =
            memory.as_deref().map(Sandbox::parse_memory).transpose()?.and_then(NonZeroU32::new);
        let sandbox = Sandbox { allow_hosts, allow_read, memory_mib, gpu };
        sandbox.check().map(|()| Self(sandbox))
    }
}
