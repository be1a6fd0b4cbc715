//! What an order takes from the caller's disk. It is stored before the order is, so that the task never
//! depends on the caller's tree or files again.

use envlink_lifecycle::Brief;
use envlink_policy::Result;

use crate::attachments::{Collected, Sources};
use crate::code::outbound::{self, Destination};
use crate::code::survey::{Purpose, Recorded, Survey};
use crate::credentials::Credentials;
use crate::links::Remote;
use crate::lookup::Route;
use crate::node::Node;

/// What has yet to be taken.
#[derive(Default)]
pub(super) struct Manifest {
    pub(super) files: Sources,
    pub(super) code: Option<(Survey, Brief)>,
    /// The link that the code is for, if it is up.
    pub(super) remote: Option<Remote>,
}

#[derive(Clone, Default)]
pub(super) struct Cargo {
    pub(super) files: Collected,
    /// The manifest's brief, with the caller's repository in it.
    pub(super) brief: Option<Brief>,
    pub(super) code: Recorded,
}

impl Manifest {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.code.is_none()
    }

    pub(super) async fn pack(self, node: &Node, who: &Credentials, route: &Route) -> Result<Cargo> {
        let mut cargo = Cargo::default();
        if let Some((survey, mut brief)) = self.code {
            survey.describe(&mut brief).await?;
            let here = matches!(route, Route::Here).then_some(Destination::Here(who));
            if let Some(to) = here.or(self.remote.as_ref().map(Destination::Link)) {
                outbound::ask_for_place(node, to, &mut brief).await?;
            }
            cargo.code = survey.record(node, &mut brief, Purpose::Task).await?;
            // For a link, its loader does this when the link is up.
            if let Some(here) = here.filter(|_| brief.source.is_some()) {
                let top = cargo.code.tree.as_ref().map(|tree| tree.checkout.as_path());
                let shipped = outbound::ship(node, here, brief, top).await?;
                (brief, cargo.code.remark) = (shipped.brief, cargo.code.remark.or(shipped.remark));
            }
            cargo.brief = Some(brief);
        }
        Ok(Cargo { files: self.files.collect(node).await?, ..cargo })
    }
}
