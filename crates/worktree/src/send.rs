//! Bundling a snapshot for the machine that does the work, with only what that machine lacks.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{Read, Seek};

use envlink_platform::files::open_regular_file;
use envlink_policy::limits::{CODE_BYTES, MISSING_OBJECTS, OFFERED_COMMITS};
use envlink_policy::text::quoted;
use envlink_policy::{Error, ObjectId, Result};

use crate::Checkout;
use crate::bundle::{Entry, Writer};
use crate::confinement;
use crate::context::Sent;
use crate::git::{disk, input_of};

/// How many of the latest commits of all repositories together are offered one by one.
const RECENT: usize = 1_000;
/// The least for each repository.
const FEWEST_RECENT: usize = 8;

/// A snapshot, ready to be sent.
pub struct Outgoing(Vec<(Checkout, Sent)>);

/// What to ask the other machine about.
#[derive(Default)]
pub struct Offer {
    pub commits: Vec<ObjectId>,
    /// Where the history that is sent is cut off.
    pub shallow: Vec<ObjectId>,
    pub submodules: Vec<String>,
    /// The caller has every file of its history, and that fits in a bundle.
    pub has_all_files: bool,
}

/// What the other machine has of one repository.
pub(crate) struct Known {
    pub(crate) commits: Vec<ObjectId>,
    /// The contexts that may be among them.
    pub(crate) snapshots: Vec<ObjectId>,
    pub(crate) allows_deltas: bool,
}

impl Checkout {
    pub fn outgoing(&self, context: &ObjectId) -> Result<Outgoing> {
        let mut checkouts = Vec::new();
        let sent = Sent::all(context, |folder| {
            let gone = || {
                Error::invalid(format!("the submodule {} is no longer checked out", quoted(folder)))
            };
            let checkout = self.submodule(&folder.into())?.ok_or_else(gone)?;
            checkouts.push(checkout.clone());
            Ok(checkout.git)
        })?;
        Ok(Outgoing(checkouts.into_iter().zip(sent).collect()))
    }

    /// Packs what is reachable from the context `id` and not from the `known` commits. Deltas against those
    /// need a receiver that has all their files.
    pub(crate) fn pack_snapshot(
        &self,
        Sent { folder, id, context, .. }: &Sent,
        known: &Known,
        to: &mut Writer<'_>,
    ) -> Result<()> {
        let Known { commits: known, snapshots, allows_deltas } = known;
        // An earlier snapshot is no ancestor of this one, so git has to be told of its files.
        let trees = known
            .iter()
            .filter(|commit| snapshots.contains(commit))
            .map(|commit| format!("^{commit}^{{tree}}"));
        let tips = context.tags().chain([id]).map(ToString::to_string);
        let revisions = tips.chain(known.iter().map(|commit| format!("^{commit}"))).chain(trees);
        let options: &[_] = match (context.is_partial, *allows_deltas) {
            (true, _) => &["--missing=allow-any"],
            (false, true) => &["--objects-edge"],
            (false, false) => &[],
        };
        self.git.pack(self.git.list_objects(options, revisions)?, folder, to)
    }

    /// The latest snapshots, the `recent` commits before `tip`, and ever fewer of the older ones.
    fn commits_to_offer(&self, tip: &ObjectId, recent: usize) -> Result<Vec<ObjectId>> {
        let mut commits = self.snapshots()?;
        let mut age = 0;
        let mut next = 0;
        commits.truncate(recent);
        self.git.lines(&["rev-list", "--stdin"], input_of([tip])?, |commit| {
            if age == next {
                commits.push(commit.parse()?);
                next += if age < recent { 1 } else { age * 4 / recent };
            }
            age += 1;
            Ok(())
        })?;
        Ok(commits)
    }
}

impl Outgoing {
    pub fn offer(&self) -> Result<Offer> {
        let (mut commits, mut offer) = (BTreeSet::new(), Offer::default());
        for (checkout, Sent { folder, id, context, .. }) in &self.0 {
            commits
                .extend(checkout.commits_to_offer(id, (RECENT / self.0.len()).max(FEWEST_RECENT))?);
            offer.shallow.extend(context.shallow.iter().cloned());
            offer.submodules.extend((!folder.is_empty()).then(|| folder.clone()));
        }
        offer.has_all_files = self.0.iter().all(|(_, sent)| !sent.context.is_partial)
            && self.packed_bytes()? <= CODE_BYTES.max as u64;
        offer.shallow.truncate(OFFERED_COMMITS.max);
        Ok(Offer { commits: commits.into_iter().take(OFFERED_COMMITS.max).collect(), ..offer })
    }

    fn packed_bytes(&self) -> Result<u64> {
        let mut bytes = 0;
        for (checkout, _) in &self.0 {
            let packs = checkout
                .git
                .common_dir()?
                .join("objects/pack")
                .read_dir()
                .into_iter()
                .flatten()
                .flatten();
            bytes += packs.filter_map(|pack| Some(pack.metadata().ok()?.len())).sum::<u64>();
        }
        Ok(bytes)
    }

    /// Writes the first bundle, for a machine that has the `known` commits.
    pub fn bundle(&self, known: &[ObjectId], allows_deltas: bool, to: &mut File) -> Result<()> {
        self.write(Writer::new(to), |checkout| {
            let (commits, snapshots) = (checkout.git.commits_among(known)?, checkout.snapshots()?);
            Ok(Known { commits, snapshots, allows_deltas })
        })
    }

    /// The context of each of its repositories, the outermost first.
    pub fn contexts(&self) -> Vec<ObjectId> {
        self.0.iter().map(|(_, sent)| sent.id.clone()).collect()
    }

    /// The bundle for a machine that has the whole snapshot with the `earlier` [contexts](Self::contexts).
    /// It fails if that takes more than `max_bytes`.
    pub fn update(&self, earlier: &[ObjectId], max_bytes: u64) -> Result<Vec<u8>> {
        let outermost = self.0.first().zip(earlier.first());
        if !outermost.map_or(Ok(false), |((checkout, _), context)| checkout.has(context))? {
            return Err(Error::invalid("the earlier snapshot is not in this repository"));
        }
        let (mut file, mut bytes) = (confinement::temporary_file().map_err(disk)?, Vec::new());
        self.write(Writer::with_limit(&mut file, max_bytes), |checkout| {
            let mut commits = earlier.to_vec();
            commits.retain(|context| checkout.has(context).unwrap_or(false));
            Ok(Known { snapshots: commits.clone(), commits, allows_deltas: true })
        })?;
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(disk)?;
        Ok(bytes)
    }

    fn write(
        &self,
        mut bundle: Writer<'_>,
        known: impl Fn(&Checkout) -> Result<Known>,
    ) -> Result<()> {
        for (checkout, sent @ Sent { context, .. }) in &self.0 {
            checkout.pack_snapshot(sent, &known(checkout)?, &mut bundle)?;
            for (position, path) in context.included.iter().enumerate() {
                let file = open_regular_file(&checkout.top().join(path)).map_err(|cause| {
                    Error::invalid(format!(
                        "{}, which .worktreeinclude lists, cannot be read: {cause}",
                        quoted(path)
                    ))
                })?;
                bundle.add_file(Entry::Included(position), file)?;
            }
        }
        bundle.finish()
    }

    /// Writes a further bundle, with as much as fits of what the machine still lacks. Returns whether
    /// there was any of that here.
    pub fn bundle_missing(
        &self,
        objects: &[ObjectId],
        lfs_objects: &[ObjectId],
        to: &mut File,
    ) -> Result<bool> {
        MISSING_OBJECTS.check(objects.len().max(lfs_objects.len()))?;
        let (mut bundle, mut sent) = (Writer::new(to), HashSet::new());
        let objects = HashSet::<_>::from_iter(objects);
        let lfs_objects = HashSet::<_>::from_iter(lfs_objects);
        for (checkout, Sent { folder, context, .. }) in &self.0 {
            // The machine gets nothing by naming it that is not in the trees that it was sent.
            let git = &checkout.git;
            let mut wanted = Vec::new();
            let list = [
                "rev-list",
                "--objects",
                "--no-walk",
                "--no-object-names",
                "--missing=allow-any",
                "--stdin",
            ];
            git.lines(&list, input_of(context.checked_out())?, |id| {
                wanted.extend(id.parse().ok().filter(|id: &ObjectId| objects.contains(id)));
                Ok(())
            })?;
            if !wanted.is_empty() {
                git.pack(
                    git.list_objects(&["--no-walk", "--missing=allow-any"], wanted)?,
                    folder,
                    &mut bundle,
                )?;
            }
            if lfs_objects.is_empty() || !context.uses_lfs {
                continue;
            }
            let store = checkout.lfs_store()?;
            for (path, pointer) in
                git.without_remotes(&context.state, |git| git.inventory(&context.state))?.pointers
            {
                let fits = bundle.is_empty() || pointer.size <= bundle.room();
                if fits
                    && lfs_objects.contains(&pointer.oid)
                    && sent.insert(pointer.oid.clone())
                    && let Some((object, _)) = store.open(&pointer.oid)
                {
                    bundle.add(Entry::Lfs(folder, &pointer.oid), object).map_err(|error| {
                        Error {
                            message: format!(
                                "{}, because of {}",
                                error.message,
                                quoted(&path.to_string())
                            ),
                            ..error
                        }
                    })?;
                }
            }
        }
        let has_any = !bundle.is_empty();
        bundle.finish().map(|()| has_any)
    }
}
