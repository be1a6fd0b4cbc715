//! What an order takes from the caller's disk. It is stored before the order is, so that the task never
//! depends on the caller's tree or files again.

use std::path::PathBuf;

use envlink_lifecycle::Brief;
use envlink_policy::Result;

use crate::attachments::{Collected, Sources};
use crate::code::outbound::{self, Destination};
use crate::code::survey::{Purpose, Survey};
use crate::credentials::Credentials;
use crate::lookup::Route;
use crate::node::Node;

/// What has yet to be taken.
#[derive(Default)]
pub(super) struct Manifest {
    pub(super) files: Sources,
    pub(super) code: Option<(Survey, Brief)>,
}

#[derive(Clone, Default)]
pub(super) struct Cargo {
    pub(super) files: Collected,
    /// The manifest's brief, with the caller's repository in it.
    pub(super) brief: Option<Brief>,
    /// The top of the checkout that the code came from.
    pub(super) checkout: Option<PathBuf>,
    /// What the caller should know about the folder that its task will get.
    pub(super) remark: Option<String>,
}

impl Manifest {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.code.is_none()
    }

    pub(super) async fn pack(self, node: &Node, who: &Credentials, route: &Route) -> Result<Cargo> {
        let mut cargo = Cargo::default();
        if let Some((survey, mut brief)) = self.code {
            cargo.checkout = survey.take(node, &mut brief, Purpose::Task).await?;
            // For a link, its loader does this when the link is up.
            if let (Route::Here, Some(top)) = (route, &cargo.checkout) {
                let shipped =
                    outbound::ship(node, Destination::Here(who), brief, Some(top)).await?;
                (brief, cargo.remark) = (shipped.brief, shipped.remark);
            }
            cargo.brief = Some(brief);
        }
        Ok(Cargo { files: self.files.collect(node).await?, ..cargo })
    }
}
