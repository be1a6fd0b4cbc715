//! What a machine tells its callers about itself.

use std::fmt;

use serde::Serialize;

use crate::text::one_line;
use crate::{ProjectName, ProviderId, Tag, limits};

/// The machine reports this itself, so it helps to choose one and permits nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub system: Tag,
    pub architecture: Tag,
    pub processors: u32,
    pub memory_mib: u64,
    pub gpus: Vec<String>,
    /// Those that its owner gave it.
    pub tags: Vec<Tag>,
    /// The projects that the caller may use, and the providers that were installed when it last looked.
    pub projects: Vec<ProjectName>,
    pub providers: Vec<ProviderId>,
}

/// How busy a machine is with envlink's runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub running: u32,
    pub queued: u32,
    pub max_running: u32,
    /// How many of those runs are the caller's.
    #[serde(skip)]
    pub callers_runs: u32,
    /// It starts no new runs, because it is about to restart.
    pub draining: bool,
    /// It is a worker that takes no more work.
    pub leaving: bool,
}

impl Description {
    pub fn has_tag(&self, tag: &Tag) -> bool {
        self.all_tags().any(|own| own.matches(tag))
    }

    pub fn all_tags(&self) -> impl Iterator<Item = &Tag> {
        [&self.system, &self.architecture].into_iter().chain(&self.tags)
    }

    /// A peer's description, cut to what is worth keeping.
    pub fn bounded(mut self) -> Self {
        self.gpus = self.gpus.iter().take(limits::TAGS.max).map(|gpu| one_line(gpu, 64)).collect();
        self.tags.truncate(limits::TAGS.max);
        self.projects.truncate(1_000);
        self.providers.truncate(limits::TAGS.max);
        self
    }
}

/// Its hardware, such as `16 CPUs, 64 GiB, 2 × NVIDIA L4`.
impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.processors == 1 { "" } else { "s" };
        write!(f, "{} CPU{plural}, {:.0} GiB", self.processors, self.memory_mib as f64 / 1024.0)?;
        self.gpus.chunk_by(|one, other| one == other).try_for_each(|same| match same {
            [gpu] => write!(f, ", {gpu}"),
            _ => write!(f, ", {} × {}", same.len(), same[0]),
        })
    }
}

impl Load {
    /// Its runs, with the caller's own count of its `open_tasks` there in place of the reported one, which
    /// lags behind.
    pub fn runs_with(self, open_tasks: usize) -> u64 {
        let all = u64::from(self.running) + u64::from(self.queued);
        all.saturating_sub(self.callers_runs.into()) + open_tasks as u64
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} running", self.running, self.max_running)?;
        if self.queued > 0 {
            write!(f, ", {} queued", self.queued)?;
        }
        match (self.leaving, self.draining) {
            (true, _) => f.write_str(", leaving"),
            (false, true) => f.write_str(", draining"),
            (false, false) => Ok(()),
        }
    }
}
