//! The one resolver: which modes a new thread gets.

use crate::escalation::Via;
use crate::words::list;
use crate::{
    Ceilings, Code, Error, InteractionMode, Limit, Mode, Modes, ProviderId, Result, RuntimeMode,
    Source, escalation,
};

/// The modes that a caller named. One that is left out is inherited.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Asked {
    pub runtime: Option<RuntimeMode>,
    pub interaction: Option<InteractionMode>,
}

/// The modes that a provider can enforce.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Offer {
    pub provider: ProviderId,
    pub runtime_modes: Vec<RuntimeMode>,
    pub plan: bool,
}

/// Where an inherited mode starts, if the ceilings allow that much.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Preference {
    Project(RuntimeMode),
    /// For the owner, working locally: nothing limits them, but they should not start broad by default.
    Supervised,
    /// For the owner's work in a sandbox.
    Unasked,
}

impl Preference {
    fn mode(self) -> RuntimeMode {
        match self {
            Self::Project(mode) => mode,
            Self::Supervised => RuntimeMode::ApprovalRequired,
            Self::Unasked => RuntimeMode::FullAccess,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resolution {
    pub modes: Modes,
    /// The limits that determine an inherited mode. Empty for a mode asked for by name.
    pub limited_by: Vec<Limit>,
}

/// Grants a named mode as asked or refuses it, and gives an inherited one the broadest mode that
/// the ceilings, the project's default and the provider all allow.
pub fn resolve(
    asked: Asked,
    ceilings: &Ceilings,
    caller_interaction: InteractionMode,
    default: Option<Preference>,
    offer: &Offer,
) -> Result<Resolution> {
    within(asked, ceilings, caller_interaction)?;
    let (runtime, limited_by) = match asked.runtime {
        Some(mode) => (offer.exactly(mode)?, Vec::new()),
        None => inherit(ceilings, default, offer)?,
    };
    let interaction = offer.keeps(asked.interaction.unwrap_or(caller_interaction))?;
    Ok(Resolution { modes: Modes { runtime, interaction }, limited_by })
}

/// The half of [`resolve`] that needs no project or provider, so a caller's node can run it too.
pub(crate) fn within(
    asked: Asked,
    ceilings: &Ceilings,
    interaction: InteractionMode,
) -> Result<()> {
    if let Some(mode) = asked.runtime {
        let exceeded = ceilings.below(mode);
        if !exceeded.is_empty() {
            return Err(escalation::of_start(mode, exceeded, Via::default()));
        }
    }
    if asked.interaction.is_some_and(|mode| mode > interaction) {
        return Err(escalation::out_of_plan("a task that it starts cannot leave plan mode").help(
            "leave interactionMode out, or ask your user to take this thread out of plan mode",
        ));
    }
    Ok(())
}

fn inherit(
    ceilings: &Ceilings,
    default: Option<Preference>,
    offer: &Offer,
) -> Result<(RuntimeMode, Vec<Limit>)> {
    let ceiling = ceilings.narrowest();
    let mut limited_by = ceiling.map(|mode| ceilings.at(mode)).unwrap_or_default();

    let start = match (default, ceiling) {
        (Some(default), Some(ceiling)) if ceiling <= default.mode() => ceiling,
        (Some(Preference::Project(mode)), _) => {
            limited_by.push(Limit::new(Source::ProjectDefault, mode));
            mode
        }
        (None, Some(ceiling)) => ceiling,
        (Some(Preference::Unasked), _) => RuntimeMode::FullAccess,
        (Some(Preference::Supervised), _) | (None, None) => RuntimeMode::ApprovalRequired,
    };

    let mode = offer.at_most(start)?;
    if mode < start {
        limited_by.push(Limit::new(Source::Provider, mode));
    }
    Ok((mode, limited_by))
}

impl Offer {
    pub(crate) fn exactly(&self, mode: RuntimeMode) -> Result<RuntimeMode> {
        if self.runtime_modes.contains(&mode) {
            return Ok(mode);
        }
        let help = "name a mode that it offers, or choose another provider";
        Err(Error { requested: Some(mode.into()), ..self.lacks(mode.as_str()).help(help) })
    }

    pub(crate) fn at_most(&self, mode: RuntimeMode) -> Result<RuntimeMode> {
        self.runtime_modes.iter().copied().filter(|offered| *offered <= mode).max().ok_or_else(
            || self.lacks(&format!("{mode} or anything narrower")).help("choose another provider"),
        )
    }

    pub(crate) fn keeps(&self, mode: InteractionMode) -> Result<InteractionMode> {
        if self.plan || mode != InteractionMode::Plan {
            return Ok(mode);
        }
        let message = format!("the provider \"{}\" does not support plan mode", self.provider);
        let error = Error::new(Code::InteractionModeUnsupported, message);
        Err(Error { requested: Some(Mode::Plan), ..error.help("choose a provider that can plan") })
    }

    fn lacks(&self, what: &str) -> Error {
        let (provider, offered) = (&self.provider, list(&self.runtime_modes, "and"));
        let message =
            format!("the provider \"{provider}\" does not offer {what}; it offers {offered}");
        Error::new(Code::RuntimeModeUnsupported, message)
    }
}
