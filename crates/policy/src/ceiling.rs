//! The broadest mode that something allows, together with what that something is.

use serde::Serialize;

use crate::{Mode, RuntimeMode, words};

words! {
    /// What limits a mode.
    Source, "a source of a limit" {
        LinkAccess = "link_access",
        ParentThread = "parent_thread",
        ClientApproval = "client_approval",
        EnvironmentPolicy = "environment_policy",
        /// Narrows an inherited mode, and never refuses one.
        ProjectDefault = "project_default",
        /// Narrows an inherited mode to one that the provider offers.
        Provider = "provider",
        /// From a newer peer.
        Unknown = "unknown",
    }
}

/// A limit on the runtime mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ceiling {
    pub mode: RuntimeMode,
    pub source: Source,
}

/// A limit on either axis, as `limitedBy` and a refusal report it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Limit {
    pub source: Source,
    pub mode: Mode,
}

impl Limit {
    pub(crate) fn new(source: Source, mode: RuntimeMode) -> Self {
        Self { source, mode: mode.into() }
    }
}

/// Names the limits that determine an inherited mode: those at the narrowest level.
pub fn describe_limits(limits: &[Limit]) -> String {
    let narrowest = limits.iter().map(|limit| limit.mode).min();
    let binding = limits.iter().filter(|limit| Some(limit.mode) == narrowest);
    let sources = binding.map(|limit| match limit.source {
        Source::LinkAccess => "the link's access",
        Source::ParentThread => "its parent's mode",
        Source::ClientApproval => "its client's access",
        Source::EnvironmentPolicy => "the machine's ceiling",
        Source::ProjectDefault => "the project's default",
        Source::Provider => "what the provider offers",
        Source::Unknown => "a limit that this version does not know",
    });
    format!("limited by {}", words::list(sources, "and"))
}

/// Every ceiling that applies to a request, narrowest first and without repeats.
///
/// Ceilings can be added and never removed, so passing them on can only narrow. However many a
/// peer sends, there are at most as many as sources times modes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ceilings(Vec<Ceiling>);

impl Ceilings {
    /// Adds the ceiling that `source` sets, if it sets one.
    #[must_use]
    pub fn and(mut self, source: Source, mode: impl Into<Option<RuntimeMode>>) -> Self {
        if let Some(ceiling) = mode.into().map(|mode| Ceiling { mode, source })
            && let Err(place) = self.0.binary_search(&ceiling)
        {
            self.0.insert(place, ceiling);
        }
        self
    }

    pub fn narrowest(&self) -> Option<RuntimeMode> {
        self.0.first().map(|ceiling| ceiling.mode)
    }

    pub(crate) fn at(&self, mode: RuntimeMode) -> Vec<Limit> {
        self.limits(|ceiling| ceiling == mode)
    }

    pub(crate) fn below(&self, mode: RuntimeMode) -> Vec<Limit> {
        self.limits(|ceiling| ceiling < mode)
    }

    fn limits(&self, keep: impl Fn(RuntimeMode) -> bool) -> Vec<Limit> {
        let kept = self.0.iter().filter(|ceiling| keep(ceiling.mode));
        kept.map(|ceiling| Limit::new(ceiling.source, ceiling.mode)).collect()
    }
}

impl From<Vec<Ceiling>> for Ceilings {
    fn from(ceilings: Vec<Ceiling>) -> Self {
        ceilings.into_iter().fold(Self::default(), |all, one| all.and(one.source, one.mode))
    }
}

impl From<Ceilings> for Vec<Ceiling> {
    fn from(ceilings: Ceilings) -> Self {
        ceilings.0
    }
}
