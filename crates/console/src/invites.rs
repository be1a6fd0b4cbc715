//! The invites that this console has made. The node keeps only their hashes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use envlink_api::Invitation;
use parking_lot::Mutex;

/// Far more than a person has open at once.
const MAX_INVITES: usize = 64;

#[derive(Default)]
pub(crate) struct Invites(Mutex<VecDeque<Arc<CreatedInvite>>>);

pub(crate) struct CreatedInvite {
    pub(crate) invitation: Invitation,
    /// How long its access lasts from the moment of pairing.
    pub(crate) grant_lifetime: Option<Duration>,
}

impl Invites {
    pub(crate) fn add(&self, invite: CreatedInvite) {
        let mut newest_first = self.0.lock();
        newest_first.push_front(invite.into());
        newest_first.truncate(MAX_INVITES);
    }

    pub(crate) fn get(&self, id: &str) -> Option<Arc<CreatedInvite>> {
        self.0.lock().iter().find(|invite| invite.invitation.invite_id == id).cloned()
    }
}
