//! Remembering what git has said of a commit's history. That never changes, and finding it out can take a
//! walk through all of it.

use std::path::PathBuf;
use std::sync::LazyLock;

use envlink_policy::{ObjectId, Result};
use hashlink::LruCache;
use parking_lot::Mutex;

use super::Git;

const MAX_ANSWERS: usize = 256;

/// The repository, where its history is cut off, and the command.
type Question = (PathBuf, Vec<ObjectId>, String);

static ANSWERS: LazyLock<Mutex<LruCache<Question, Option<String>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MAX_ANSWERS)));

impl Git {
    /// As [`Self::answer`], for `args` that name commits only by their ids.
    pub(crate) fn about_ancestry(&self, args: &[&str]) -> Result<Option<String>> {
        let question = (self.folder.clone(), self.shallow_commits()?, args.join(" "));
        if let Some(known) = ANSWERS.lock().get(&question) {
            return Ok(known.clone());
        }
        let answer = self.answer(args)?;
        ANSWERS.lock().insert(question, answer.clone());
        Ok(answer)
    }
}
