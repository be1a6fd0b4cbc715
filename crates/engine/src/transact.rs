//! Running work as a transaction, for the node itself or for a caller.

use envlink_policy::Error;

use crate::auth::{self, Authenticated, Credentials};
use crate::effect::Effect;
use crate::failure::{CatchRefusal, Result};
use crate::threads::{refusals, settle};
use crate::txn::Txn;

impl Txn<'_> {
    /// Runs `work` and whatever follows from it. The effects are for after the commit.
    pub fn run<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Effect>)> {
        let value = work(&mut self)?;
        settle::settle(&mut self)?;
        // Nobody waits for a log line, so those come last.
        self.effects.sort_by_key(|effect| matches!(effect, Effect::Log(_)));
        Ok((value, self.effects))
    }

    /// Authenticates a caller and writes for it. A refusal is the inner error, and only its audit
    /// entry is kept.
    pub fn write_as<T>(
        &mut self,
        credentials: &Credentials,
        work: impl FnOnce(&mut Self, &Authenticated) -> Result<T>,
    ) -> Result<Result<T, Error>> {
        let caller = self.authenticate(credentials)?;
        auth::note_token_use(self, credentials)?;
        let outcome = refusals::attempt(self, &caller, work)?;
        if outcome.is_err() {
            refusals::detach(self, |_| true);
        }
        Ok(outcome)
    }

    /// Authenticates a caller and reads for it. A refusal is the inner error.
    pub fn read_as<T>(
        &self,
        credentials: &Credentials,
        work: impl FnOnce(&Self, &Authenticated) -> Result<T>,
    ) -> Result<Result<T, Error>> {
        let caller = self.authenticate(credentials)?;
        work(self, &caller).catch_refusal()
    }

    fn authenticate(&self, credentials: &Credentials) -> Result<Authenticated> {
        let caller = auth::authenticate(self, credentials)?;
        caller.folder.iter().for_each(|folder| _ = self.folder.set(folder.clone()));
        Ok(caller)
    }
}
