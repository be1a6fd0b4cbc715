//! What an agent says of its login, and the ways to log in that it offers.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::Value;

const MAX_METHODS: usize = 4;
/// ACP does not say which methods need a person, so they are ordered by these words.
const SAVED: &[&str] = &["cached", "saved", "stored", "existing"];
const INTERACTIVE: &[&str] = &["browser", "device", "oauth", "web"];

/// What an agent says of itself, if it does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AgentInfo {
    pub version: Option<String>,
    pub login: Option<LoginState>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginState {
    LoggedOut,
    /// With the kind of login. The agent's own label could name the account, and a link may read this.
    LoggedIn(&'static str),
}

impl LoginState {
    /// From a notification that reports one.
    pub(super) fn of(method: &str, params: &Value) -> Option<Self> {
        let kind = params["authStatus"]["kind"]
            .as_str()
            .filter(|_| method.ends_with("auth/status_update"));
        Some(match kind? {
            "none" => Self::LoggedOut,
            "account" => Self::LoggedIn("an account"),
            "api_key" => Self::LoggedIn("an API key"),
            _ => Self::LoggedIn("another service"),
        })
    }
}

/// The login methods that have not been tried.
#[derive(Default)]
pub(super) struct Logins {
    pub(super) methods: VecDeque<String>,
    /// One that takes longer is waiting for a person.
    pub(super) timeout: Duration,
}

impl Logins {
    /// `listed` is the agent's `authMethods`.
    pub(super) fn new(listed: &Value, timeout: Duration) -> Self {
        let rank = |method: &&Value| {
            let words = format!("{} {}", method["id"], method["name"]).to_lowercase();
            let has = |any: &[&str]| any.iter().any(|word| words.contains(word));
            (!has(SAVED), has(INTERACTIVE))
        };
        let mut methods: Vec<&Value> = listed.as_array().into_iter().flatten().collect();
        // For these the client is to run a program in a terminal instead.
        methods.retain(|method| method["type"] != "terminal");
        methods.sort_by_cached_key(rank);
        let ids = methods.iter().filter_map(|method| method["id"].as_str());
        Self { methods: ids.take(MAX_METHODS).map(str::to_owned).collect(), timeout }
    }
}
