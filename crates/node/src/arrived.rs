//! Which snapshot of a repository each place has last been sent.

use envlink_lifecycle::TaskSpec;
use envlink_policy::{EnvironmentId, ObjectId};
use hashlink::LruCache;
use parking_lot::Mutex;

const MAX_ROUTES: usize = 256;

/// Where a repository's code goes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    /// `None` is this machine.
    peer: Option<EnvironmentId>,
    root: ObjectId,
    /// As the caller named it.
    project: Option<String>,
}

/// The contexts of the latest snapshot that arrived whole, by each route.
pub(crate) struct Arrived(Mutex<LruCache<Route, Vec<ObjectId>>>);

impl Route {
    pub(crate) fn of(peer: Option<&EnvironmentId>, spec: &TaskSpec) -> Option<Self> {
        let root = spec.source.as_ref()?.root.clone();
        Some(Self { peer: peer.cloned(), root, project: spec.project.clone() })
    }
}

impl Arrived {
    pub(crate) fn includes(&self, route: &Route) -> bool {
        self.0.lock().contains_key(route)
    }

    /// The machines that have this spec's repository.
    pub(crate) fn machines_with(&self, spec: &TaskSpec) -> Vec<EnvironmentId> {
        let Some(wanted) = Route::of(None, spec) else { return Vec::new() };
        let all = self.0.lock();
        let routes = all.iter().map(|(route, _)| route).filter(|route| route.root == wanted.root);
        routes.filter_map(|route| route.peer.clone()).collect()
    }

    pub(crate) fn take(&self, route: &Route) -> Option<Vec<ObjectId>> {
        self.0.lock().remove(route)
    }

    pub(crate) fn insert(&self, route: Route, contexts: Vec<ObjectId>) {
        self.0.lock().insert(route, contexts);
    }
}

impl Default for Arrived {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ROUTES)))
    }
}
