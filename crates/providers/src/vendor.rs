//! The model services that an agent in a sandbox reaches through the node, which adds the key on the way.

use envlink_platform::sandbox::PROXY_PORT;
use envlink_policy::Secret;

use crate::Settings;

/// What an agent has in place of a key.
pub(crate) const PLACEHOLDER: &str = "placeholder-for-the-key-that-envlink-keeps";

#[derive(Debug)]
pub(crate) struct Vendor {
    pub(crate) name: &'static str,
    url_variable: &'static str,
    url: &'static str,
    /// The variables that can have a key, each with the header that it goes in.
    keys: &'static [(&'static str, &'static str)],
    /// The requests for inference. A `*` is a model's name. Any other could read or change the account.
    requests: &'static [&'static str],
}

pub(crate) const ANTHROPIC: Vendor = Vendor {
    name: "anthropic",
    url_variable: "ANTHROPIC_BASE_URL",
    url: "https://api.anthropic.com",
    keys: &[("ANTHROPIC_API_KEY", "x-api-key")],
    requests: &["POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models"],
};

/// Only Claude Code takes these tokens.
pub(crate) const CLAUDE: Vendor = Vendor {
    keys: &[
        ("ANTHROPIC_AUTH_TOKEN", "authorization"),
        ("ANTHROPIC_API_KEY", "x-api-key"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "authorization"),
    ],
    ..ANTHROPIC
};

pub(crate) const OPENAI: Vendor = Vendor {
    name: "openai",
    url_variable: "OPENAI_BASE_URL",
    url: "https://api.openai.com/v1",
    keys: &[("OPENAI_API_KEY", "authorization"), ("CODEX_API_KEY", "authorization")],
    requests: &[
        "POST /responses",
        "POST /responses/compact",
        "POST /chat/completions",
        "GET /models",
    ],
};

pub(crate) const GOOGLE: Vendor = Vendor {
    name: "google",
    url_variable: "GOOGLE_GEMINI_BASE_URL",
    url: "https://generativelanguage.googleapis.com",
    keys: &[("GEMINI_API_KEY", "x-goog-api-key")],
    requests: &[
        "POST /v1beta/models/*:generateContent",
        "POST /v1beta/models/*:streamGenerateContent",
        "POST /v1beta/models/*:countTokens",
    ],
};

pub(crate) const ALL: &[Vendor] = &[ANTHROPIC, OPENAI, GOOGLE];

/// A vendor's service, with the owner's key to it.
#[derive(Debug, Clone)]
pub struct ModelService {
    pub(crate) vendor: &'static Vendor,
    pub(crate) key_variable: &'static str,
    url: String,
    header: &'static str,
    key: Secret,
}

impl Vendor {
    /// `None` if there is no key. `may_use` says whether a variable's is meant for this provider.
    pub(crate) fn service(
        &'static self,
        settings: &Settings,
        may_use: impl Fn(&str) -> bool,
    ) -> Option<ModelService> {
        let text = |name| {
            Some(settings.variable(name)?.into_string().ok()?.trim().to_owned())
                .filter(|text| !text.is_empty())
        };
        let mut keys = self.keys.iter().filter(|(name, _)| may_use(name));
        let (key_variable, header, key) =
            keys.find_map(|(name, header)| Some((*name, *header, text(name)?.into())))?;
        let url =
            text(self.url_variable).as_deref().unwrap_or(self.url).trim_end_matches('/').to_owned();
        Some(ModelService { vendor: self, key_variable, url, header, key })
    }

    pub(crate) fn key_variables(&self) -> impl Iterator<Item = &'static str> {
        self.keys.iter().map(|(name, _)| *name)
    }
}

impl ModelService {
    /// Every header in which one of these services takes a key.
    pub const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "x-goog-api-key"];

    /// Where a sandbox's request for `path` goes, if it is one for inference from this service.
    pub fn route(&self, method: &str, path: &str) -> Option<String> {
        let path = path.strip_prefix('/')?.strip_prefix(self.vendor.name)?;
        let request = format!("{method} {path}");
        let is_model =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let is_meant = |pattern: &&str| match pattern.split_once('*') {
            Some((start, end)) => request
                .strip_prefix(start)
                .and_then(|rest| rest.strip_suffix(end))
                .is_some_and(is_model),
            None => request == *pattern,
        };
        self.vendor.requests.iter().any(is_meant).then(|| format!("{}{path}", self.url))
    }

    /// The header with the key.
    pub fn login(&self) -> (&'static str, Secret) {
        let scheme = if self.header == "authorization" { "Bearer " } else { "" };
        (self.header, format!("{scheme}{}", self.key.expose()).into())
    }

    /// As it is in the sandbox.
    pub(crate) fn local_url(&self) -> String {
        format!("http://127.0.0.1:{PROXY_PORT}/{}", self.vendor.name)
    }

    pub(crate) fn variables(&self) -> [(&'static str, String); 2] {
        [(self.vendor.url_variable, self.local_url()), (self.key_variable, PLACEHOLDER.to_owned())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_for_inference_gets_the_key() {
        let env = [("GEMINI_API_KEY", "key"), ("GOOGLE_GEMINI_BASE_URL", "https://g/")];
        let settings = Settings {
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            ..Settings::default()
        };
        let service = GOOGLE.service(&settings, |_| true).unwrap();
        let path = "/v1beta/models/gemini-2.5:countTokens";
        assert_eq!(
            service.route("POST", &format!("/google{path}")),
            Some(format!("https://g{path}"))
        );
        assert_eq!(service.route("GET", &format!("/google{path}")), None);
        for path in [
            "/v1beta/files",
            "/v1beta/models/../files/a:countTokens",
            "/v1beta/models/%2f:countTokens",
            "@evil/v1beta/models/a:countTokens",
        ] {
            assert_eq!(service.route("POST", &format!("/google{path}")), None, "{path}");
        }
    }
}
