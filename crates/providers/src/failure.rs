//! Why an agent's turn failed: its login, its quota, or anything else.

use std::time::Duration;

use envlink_policy::text::{one_line, quoted};
use envlink_policy::{Code, Error, ProviderId};
use serde_json::Value;

const QUOTA: &[&str] = &[
    "429",
    "billing error",
    "credit balance",
    "hit your limit",
    "quota",
    "rate limit",
    "rate limited",
    "resource exhausted",
    "too many requests",
    "usage limit",
    "usagelimitexceeded",
];

const LOGIN: &[&str] = &[
    "401",
    "api key is missing",
    "api key not valid",
    "authentication error",
    "authentication failed",
    "authentication required",
    "incorrect api key",
    "invalid api key",
    "no api key",
    "not authenticated",
    "not logged in",
    "please log in",
    "unauthenticated",
    "unauthorized",
];

/// How a line begins when it is an agent's own error, and not its model's prose about one.
const ERROR_PREFIXES: &[&str] = &[
    "api error",
    "authentication required",
    "credit balance is too low",
    "error",
    "exceeded retry limit",
    "invalid api key",
    "not logged in",
    "quota exceeded",
    "rate limit exceeded",
    "rate limit reached",
    "usage limit reached",
    "you exceeded your",
    "you have exceeded your",
    "you have exhausted your",
    "you have hit your",
    "you ve hit your",
];

/// ACP's code for "authentication required".
const AUTHENTICATE: i32 = -32000;
const MAX_MESSAGE_LENGTH: usize = 400;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It answered a request with an error.
    Refused {
        code: i32,
        message: String,
        data: Value,
    },
    /// It ended its turn as usual, and said this of why.
    Reported(String),
    /// It ended its turn with no text and no tool call, after this warning if there was one.
    Empty(Option<String>),
    /// It closed its output, as a process does that ends.
    Exited,
    /// It broke the protocol, or would not stay in its mode. The text follows the provider's name in the error.
    Protocol(String),
    StartTimeout(Duration),
    /// It does not have what the run asks for.
    Invalid(Box<Error>),
}

/// What is known of an agent's process once it has ended.
#[derive(Debug, Default)]
pub(crate) struct ProcessExit {
    pub(crate) status: Option<i32>,
    pub(crate) stderr: String,
}

impl Failure {
    /// The failure in the last text of a turn that the agent reported as successful, if there is one.
    pub(crate) fn in_last_text(words: &str) -> Option<Self> {
        let plain = plain(words);
        let is_error =
            ERROR_PREFIXES.iter().any(|opening| plain.starts_with(&format!(" {opening} ")));
        let is_typed = cause(words) != Code::ProviderError;
        (is_error && is_typed && words.len() <= MAX_MESSAGE_LENGTH)
            .then(|| Self::Reported(words.into()))
    }

    pub(crate) fn code(&self) -> Code {
        match self {
            Self::Refused { code: 401, .. } => Code::ProviderAuth,
            Self::Refused { code: 429, .. } => Code::ProviderQuota,
            Self::Refused { code, message, data } => match cause(&format!("{message} {data}")) {
                Code::ProviderError if *code == AUTHENTICATE => Code::ProviderAuth,
                cause => cause,
            },
            Self::Reported(words) | Self::Empty(Some(words)) => cause(words),
            Self::Invalid(error) => error.code,
            Self::Empty(None) | Self::Exited | Self::Protocol(_) | Self::StartTimeout(_) => {
                Code::ProviderError
            }
        }
    }

    /// `login` says how to log this agent in.
    pub(crate) fn into_error(self, id: &ProviderId, login: &str, exit: ProcessExit) -> Error {
        let last_line = exit.stderr.trim_end().lines().last().unwrap_or_default();
        let failure = match self {
            Self::Exited if cause(last_line) != Code::ProviderError => {
                Self::Reported(last_line.into())
            }
            failure => failure,
        };
        let code = failure.code();
        let (verb, mut help) = match code {
            Code::ProviderAuth => ("is not logged in", Some(format!("on its machine, {login}"))),
            Code::ProviderQuota => (
                "is out of quota",
                Some("send again later, or move the thread with `envlink configure` or thread_configure".to_owned()),
            ),
            _ => ("failed", None),
        };
        let what = match failure {
            Self::Refused { message, data, .. } => {
                let details = [&data["message"], &data["details"], &data].map(Value::as_str);
                let details = details.into_iter().flatten().find(|more| !message.contains(more));
                let said = details.map_or(message.clone(), |more| format!("{message}: {more}"));
                format!("{verb}: {}", one_line(&said, MAX_MESSAGE_LENGTH))
            }
            Self::Reported(words) => format!("{verb}: {}", one_line(&words, MAX_MESSAGE_LENGTH)),
            Self::Empty(last_warning) => {
                let last_warning =
                    last_warning.map(|words| format!(": {}", one_line(&words, MAX_MESSAGE_LENGTH)));
                format!("ended its turn without an answer{}", last_warning.unwrap_or_default())
            }
            Self::Protocol(how) => how,
            Self::Invalid(error) => return *error,
            Self::Exited => match exit.status {
                Some(status) => format!("exited with status {status} before it had finished"),
                None => "was killed before it had finished".to_owned(),
            },
            Self::StartTimeout(timeout) => {
                help =
                    Some(format!("if it needs longer, set `start_timeout` under [providers.{id}]"));
                format!("did not start within {} s", timeout.as_secs())
            }
        };
        let stderr = Some(exit.stderr).filter(|stderr| !stderr.trim().is_empty());
        let message = format!("the provider {} {what}", quoted(id.as_str()));
        Error { help, stderr, ..Error::new(code, message) }
    }
}

fn cause(text: &str) -> Code {
    let plain = plain(text);
    let mentions =
        |phrases: &[&str]| phrases.iter().any(|phrase| plain.contains(&format!(" {phrase} ")));
    if mentions(QUOTA) && !mentions(&["disk quota"]) {
        Code::ProviderQuota
    } else if mentions(LOGIN) {
        Code::ProviderAuth
    } else {
        Code::ProviderError
    }
}

/// The words of `text` in lower case, each between spaces.
fn plain(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.fold(" ".to_owned(), |plain, word| plain + &word.to_lowercase() + " ")
}

#[cfg(test)]
mod tests {
    use Code::{ProviderAuth, ProviderError, ProviderQuota};
    use serde_json::json;

    use super::*;

    fn death(stderr: &str) -> Error {
        let exit = ProcessExit { status: Some(3), stderr: stderr.into() };
        Failure::Exited.into_error(&"mine".parse().unwrap(), "log in", exit)
    }

    #[test]
    fn an_error_is_typed_by_its_code_its_data_or_its_wording() {
        for (code, message, data, expected) in [
            (-32000, "no", Value::Null, ProviderAuth),
            (401, "no", Value::Null, ProviderAuth),
            (429, "no", Value::Null, ProviderQuota),
            (-32000, "Quota exceeded", Value::Null, ProviderQuota),
            (-32603, "Internal error: Invalid API key", Value::Null, ProviderAuth),
            (-32603, "Internal error", json!({"errorKind": "billing_error"}), ProviderQuota),
            (
                -32603,
                "Internal error",
                json!({"codexErrorInfo": "usageLimitExceeded"}),
                ProviderQuota,
            ),
            (-32603, "request 14290 failed", Value::Null, ProviderError),
            (-32603, "Disk quota exceeded", Value::Null, ProviderError),
        ] {
            let failure = Failure::Refused { code, message: message.into(), data };
            assert_eq!(failure.code(), expected, "{failure:?}");
        }
    }

    #[test]
    fn an_error_message_fails_a_turn_and_prose_about_one_does_not() {
        let code = |words| Failure::in_last_text(words).map(|failure| failure.code());
        assert_eq!(code("You've hit your usage limit. Try again at 5pm."), Some(ProviderQuota));
        assert_eq!(code("Error: 401 Unauthorized"), Some(ProviderAuth));
        assert_eq!(code("The client now retries on 429 Too Many Requests."), None);
        assert_eq!(code("Error handling is done."), None);
    }

    #[test]
    fn a_death_carries_its_status_and_the_end_of_stderr() {
        let error = death("panic\n");
        assert_eq!(
            error.message,
            "the provider \"mine\" exited with status 3 before it had finished"
        );
        assert_eq!((error.code, error.stderr.as_deref()), (ProviderError, Some("panic\n")));
        assert_eq!(death("starting\nNot logged in\n").code, ProviderAuth);
    }
}
