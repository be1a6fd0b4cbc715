//! What work in a sandbox can reach, besides its own folder.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::quoted;
use crate::{AllowedHost, Code, Error, Result, limits, words};

/// The package registries that every sandbox may reach.
pub const REGISTRIES: &[&str] = &[
    "api.nuget.org",
    "conda.anaconda.org",
    "files.pythonhosted.org",
    "index.crates.io",
    "index.rubygems.org",
    "proxy.golang.org",
    "pypi.org",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "rubygems.org",
    "static.crates.io",
    "sum.golang.org",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sandbox {
    pub allow_hosts: Vec<AllowedHost>,
    /// Absolute paths.
    pub allow_read: Vec<PathBuf>,
    pub memory_mib: Option<NonZeroU32>,
    pub gpu: bool,
}

impl Sandbox {
    /// Reads a size such as `8G`, in MiB. `none` is 0.
    pub fn parse_memory(typed: &str) -> Result<u32> {
        let text = typed.trim().to_ascii_lowercase();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = text[..text.len() - unit.len()].parse().unwrap_or(0.0);
        let mib = match unit.trim() {
            "none" if text == "none" => return Ok(0),
            "m" | "mb" | "mib" => number,
            "g" | "gb" | "gib" => number * 1024.0,
            _ => 0.0,
        };
        (16.0..f64::from(u32::MAX)).contains(&mib).then_some(mib as u32).ok_or_else(|| {
            Error::invalid(format!("{} is not an amount of memory", quoted(typed)))
                .help("write it as 512M or 8G, or none")
        })
    }

    pub fn check(&self) -> Result<()> {
        limits::SANDBOX_ENTRIES.check(self.allow_hosts.len().max(self.allow_read.len()))?;
        match self.allow_read.iter().find(|path| !path.is_absolute()) {
            Some(path) => {
                Err(Error::invalid(format!("{} is not an absolute path", path.display())))
            }
            None => Ok(()),
        }
    }

    /// Whether it allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let most = |own: &Self| own.memory_mib.unwrap_or(NonZeroU32::MAX);
        other.allow_hosts.iter().all(|host| self.allow_hosts.contains(host))
            && other.allow_read.iter().all(|path| self.allow_read.contains(path))
            && most(self) >= most(other)
            && self.gpu >= other.gpu
    }

    /// Whether a name may be looked up at all. A lookup can carry data out too.
    pub fn admits(&self, host: &str, port: u16) -> bool {
        (REGISTRIES.contains(&host) && port == 443)
            || self.allow_hosts.iter().any(|allowed| allowed.admits(host, port))
    }

    /// What it allows beyond what every sandbox does, one point for each option.
    pub fn allowances(&self) -> Vec<String> {
        let Self { allow_hosts: hosts, allow_read: paths, memory_mib, gpu } = self;
        let points = [
            (!hosts.is_empty())
                .then(|| format!("It can also reach {}.", words::list(hosts, "and"))),
            (!paths.is_empty()).then(|| {
                let paths = words::list(paths.iter().map(|path| path.display()), "and");
                format!("It can also read {paths}, and connect to any socket there.")
            }),
            memory_mib.map(|mib| format!("Each sandbox has {mib} MiB of memory.")),
            gpu.then(|| "It can use this machine's GPUs.".to_owned()),
        ];
        points.into_iter().flatten().collect()
    }

    /// As they would be typed.
    pub fn options(&self) -> impl Iterator<Item = String> {
        let quote =
            |word: String| match word.chars().all(|c| c.is_alphanumeric() || "/._-:".contains(c)) {
                true => word,
                false => format!("'{}'", word.replace('\'', r"'\''")),
            };
        let hosts = self
            .allow_hosts
            .iter()
            .map(move |host| format!("--allow-host {}", quote(host.to_string())));
        let paths = self
            .allow_read
            .iter()
            .map(move |path| format!("--allow-read {}", quote(path.display().to_string())));
        (hosts.chain(paths))
            .chain(self.memory_mib.map(|mib| format!("--memory {mib}M")))
            .chain(self.gpu.then(|| "--gpu".to_owned()))
    }
}

impl Error {
    /// `cause` completes "cannot start a sandbox, because".
    pub fn no_sandbox(cause: &str) -> Self {
        Self::new(Code::SandboxUnavailable, format!("cannot start a sandbox, because {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_as_people_type_it() {
        for (typed, mib) in [("8G", 8192), (" 1.5 GiB", 1536), ("512mb", 512), ("None", 0)] {
            assert_eq!(Sandbox::parse_memory(typed), Ok(mib));
        }
        for typed in ["", "8", "1M", "G", "-1G", "8 none", "9999999999G"] {
            assert!(Sandbox::parse_memory(typed).is_err(), "{typed}");
        }
    }
}
