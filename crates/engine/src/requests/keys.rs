//! Request keys: the same key from the same caller returns what the first call made.

use envlink_policy::text::quoted;
use envlink_policy::{Actor, Caller, ClientId, Code, Error, limits};
use envlink_store::Request;

use crate::failure::{Result, refuse};
use crate::txn::Txn;

/// A request's key, if it has one, with the digest of its arguments.
#[derive(Debug, Clone, Default)]
pub struct Key(Option<(String, String)>);

impl Key {
    /// `digest` has to give the same for the same request in every version.
    pub fn new(key: Option<&String>, digest: impl FnOnce() -> String) -> Result<Self, Error> {
        let Some(key) = key else { return Ok(Self(None)) };
        limits::KEY.check_text(key)?;
        if key.is_empty() {
            return Err(
                Error::invalid("the request key is empty").help("leave it out, or give one")
            );
        }
        Ok(Self(Some((key.clone(), digest()))))
    }

    /// What an earlier call with this key made.
    pub(super) fn recall(&self, txn: &Txn<'_>, actor: &Actor) -> Result<Option<Request>> {
        let Some((key, digest)) = &self.0 else { return Ok(None) };
        match txn.db.requests.get(&actor.caller(), key)? {
            Some(earlier) if earlier.digest != *digest => {
                let message =
                    format!("the key {} was already used for a different request", quoted(key));
                let error = Error::new(Code::RequestConflict, message);
                refuse(error.help("use a new key for a new request"))
            }
            earlier => Ok(earlier),
        }
    }

    pub(super) fn remember(&self, txn: &mut Txn<'_>, actor: &Actor, made: &Request) -> Result<()> {
        let Some((key, digest)) = &self.0 else { return Ok(()) };
        let record = Request { digest: digest.clone(), ..made.clone() };
        Ok(txn.db.requests.put(&actor.caller(), key, &record, txn.now)?)
    }
}

/// A key together with its caller. Other machines store what is made of this, so it must never change.
pub(super) fn scoped(caller: &Caller, key: &str) -> String {
    let caller = match caller {
        Caller::Owner => "Owner".to_owned(),
        Caller::Thread(id) => format!("Thread(ThreadId(\"{id}\"))"),
        Caller::Link(id) => format!("Link(EnvironmentId(\"{id}\"))"),
        Caller::Client(ClientId { name, folder }) => {
            let folder = folder.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"");
            format!("Client(ClientId {{ name: Label(\"{name}\"), folder: \"{folder}\" }})")
        }
    };
    format!("{caller} {key}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_scoped_as_the_first_release_scoped_it() {
        let client = ClientId { name: "zed".parse().unwrap(), folder: r#"C:\a "b""#.into() };
        let callers =
            [Caller::Owner, Caller::Thread("ab12".parse().unwrap()), Caller::Client(client)];
        assert_eq!(
            callers.map(|caller| scoped(&caller, "k")),
            [
                "Owner k",
                r#"Thread(ThreadId("ab12")) k"#,
                r#"Client(ClientId { name: Label("zed"), folder: "C:\\a \"b\"" }) k"#
            ]
        );
    }
}
