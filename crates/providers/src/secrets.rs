//! Recognising a variable that holds a secret, or leads to a program that does.

/// A name that has one of these anywhere in it.
const PARTS: &[&str] = &[
    "CONNECTION_STRING",
    "CONNECTIONSTRING",
    "CREDENTIAL",
    "KEYRING",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "WEBHOOK",
];

/// A name that has a word with one of these endings, as in `PGPASS` or `npm_config__authToken`.
const ENDINGS: &[&str] = &["AUTH", "KEY", "KEYS", "PASS", "PAT", "TOKEN", "TOKENS"];

const WORDS: &[&str] = &[
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "COOKIES",
    "CREDS",
    "DSN",
    "HEADERS",
    "JWT",
    "MNEMONIC",
    "PSK",
    "PW",
    "PWD",
    "SESSION",
    "SOCK",
    "SOCKET",
];

/// Endings that only look like one.
const HARMLESS_ENDINGS: &[&str] = &["BYPASS", "COMPASS", "COMPAT", "EXPAT", "TIKTOKEN"];

/// Variables that lead to a key agent or the owner's desktop, and match none of those words.
const AGENTS: &[&str] =
    &["DISPLAY", "GPG_AGENT_INFO", "KRB5CCNAME", "SSH_AGENT_PID", "WAYLAND_DISPLAY", "XAUTHORITY"];

/// The names of a secret within a value, as in `?token=…` or `Server=db;Password=…`.
const PARAMETERS: &[&str] = &[
    "APIKEY=",
    "API_KEY=",
    "PASSWD=",
    "PASSWORD=",
    "PWD=",
    "SECRET=",
    "TOKEN=",
    "&SIG=",
    "?SIG=",
    "&KEY=",
    "?KEY=",
    "&AUTH=",
    "?AUTH=",
    "API-KEY=",
    "ACCESS_KEY=",
    "ACCESSKEY=",
    "ACCOUNTKEY=",
    "SIGNATURE=",
];

/// Parts of URLs whose path is the secret.
const WEBHOOKS: &[&str] = &[
    "HOOKS.SLACK.COM/",
    "HOOKS.ZAPIER.COM/",
    "/API/WEBHOOKS/",
    ".WEBHOOK.OFFICE.COM/",
    "API.TELEGRAM.ORG/BOT",
];

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_uppercase(), value.to_uppercase());
    suggests_secret(&name, &value)
        || has_login(&name, &value)
        || has_login_without_scheme(&name, &value)
        || PARAMETERS.iter().chain(WEBHOOKS).any(|part| value.contains(part))
        || value.contains("PRIVATE KEY-----")
}

fn suggests_secret(name: &str, value: &str) -> bool {
    // `KEYFILE` says what `KEY_FILE` does.
    let words = name.split(|c: char| !c.is_ascii_alphabetic());
    let words =
        Vec::from_iter(words.map(|word| word.trim_end_matches("FILE").trim_end_matches("PATH")));
    // A model's tokens are counted, as in `MAX_THINKING_TOKENS`.
    let is_count = words.contains(&"MAX") && value.parse::<u32>().is_ok();
    let is_harmless = |word: &str| {
        HARMLESS_ENDINGS.iter().any(|ending| word.ends_with(ending))
            || (word.starts_with("TOKEN") && is_count)
    };
    let is_telling =
        |word: &&str| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    AGENTS.contains(&name)
        || PARTS.iter().any(|part| name.contains(part))
        || words.iter().any(|word| is_telling(word) && !is_harmless(word))
}

/// Whether a URL in `value` has a password. On the web, a user name alone is usually a token.
fn has_login(name: &str, value: &str) -> bool {
    let user_before =
        |rest: &str, end| Some(rest.split([' ', end]).next()?.rsplit_once('@')?.0.to_owned());
    // A comma ends a URL in a list, but may also be part of a password.
    let user = |rest: &str| user_before(rest, ',').or_else(|| user_before(rest, '/'));
    let in_url = value.match_indices("://").any(|(start, _)| {
        let (scheme, rest) = (&value[..start], &value[start + 3..]);
        let is_web = scheme.ends_with("HTTP") || scheme.ends_with("HTTPS");
        user(rest).is_some_and(|user| match user.split_once(':') {
            // A password may hold a slash that nobody escaped. A port and a path are no password.
            Some((name, after)) => {
                let is_port = |(port, _): (&str, _)| port.parse::<u16>().is_ok();
                !name.contains('/') && !after.split_once('/').is_some_and(is_port)
            }
            None => is_web && !user.contains('/'),
        })
    });
    // A proxy may be given without its scheme.
    in_url || (name.ends_with("_PROXY") && value.contains('@'))
}

/// Whether `value` has a `user:password@host`, as the address of a proxy or a database may.
fn has_login_without_scheme(name: &str, value: &str) -> bool {
    let is_login = |part: &str| {
        let (login, host) = part.rsplit_once('@')?;
        let (user, password) = login.split_once(':')?;
        let is_user = user.chars().all(|c| c.is_alphanumeric() || "_-.%@".contains(c));
        // These are paths and URLs, mail addresses, packages and images.
        let is_other = password.starts_with(['/', '\\'])
            || ["MAILTO", "NPM"].contains(&user)
            || host.starts_with("SHA256:");
        Some(is_user && !password.is_empty() && !is_other)
    };
    let mut parts = std::iter::once(value).chain(value.split([' ', ',', '|', '=']));
    !name.ends_with("PATH") && parts.any(|part| is_login(part) == Some(true))
}

#[cfg(test)]
mod tests {
    use super::is_secret;

    #[test]
    fn a_name_that_suggests_a_secret_or_an_agent_is_recognised() {
        let names = "DEPLOY_TOKEN GH_TOKEN2 AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID PGPASSWORD \
                     MYSQL_PWD SSHPASS npm_config__authToken GITHUB_PAT SENTRY_DSN BW_SESSION \
                     SLACK_WEBHOOK_URL API_TOKENS apikey SSH_AUTH_SOCK GPG_AGENT_INFO GIT_ASKPASS \
                     DBUS_SESSION_BUS_ADDRESS GNOME_KEYRING_CONTROL DOCKER_AUTH_CONFIG \
                     MAX_API_TOKEN MAX_API_TOKENS GITHUBPAT TLS_KEYFILE PGPASSFILE";
        for name in names.split(' ') {
            assert!(is_secret(name, "x"), "{name}");
        }
    }

    #[test]
    fn a_value_with_credentials_is_recognised_under_any_name() {
        for (name, value) in [
            ("DATABASE_URL", "postgres://app:hunter2@db/app"),
            ("DATABASE_URL", "postgres://app:hun/ter2@db/app"),
            ("CACHE", "redis://:hunter2@cache:6379"),
            ("GOPROXY", "https://proxy.test,https://me:pw@private.test"),
            ("REMOTE", "git+https://ghp_abc@host.test/repo"),
            ("https_proxy", "me:pw@proxy.test:3128"),
            ("HOOK", "https://host.test/run?access_token=abc"),
            ("GOPROXY", "u:pw@proxy"),
            ("GOPROXY", "https://proxy.test,u:pw@proxy|direct"),
            ("MYSQL_DB", "app:pw@tcp(db)/x"),
            ("MAPS", "https://host.test/find?key=abc"),
            ("SLACK_URL", "https://hooks.slack.com/services/T0/B0/abc"),
            ("DB", "Server=db;Password=abc"),
            ("SIGNER", "-----BEGIN OPENSSH PRIVATE KEY-----"),
        ] {
            assert!(is_secret(name, value), "{value}");
        }
    }

    #[test]
    fn what_a_build_needs_is_no_secret() {
        let names = "PATH HOME LANG CUDA_HOME LD_LIBRARY_PATH TOKENIZERS_PARALLELISM GOPRIVATE \
                     TIKTOKEN_CACHE_DIR EXPAT_DIR CUDA_COMPAT SSL_CERT_FILE DOCKER_HOST PYTHONPATH \
                     XDG_RUNTIME_DIR AUTHOR PROXY_BYPASS";
        for name in names.split(' ') {
            assert!(!is_secret(name, "/opt/node@22/bin"), "{name}");
        }
        assert!(!is_secret("MAX_THINKING_TOKENS", "32000"));
        for value in [
            "bin:/opt/node@22/bin",
            "git@host.test:team/repo",
            "ubuntu:24.04@sha256:abc",
            "mailto:me@host.test",
            "http://proxy.test:3128",
            "ssh://git@host.test/repo",
            "postgres://app@db/app",
            "https://registry.test/@scope/name",
            "https://registry.test:4873/@scope/name",
        ] {
            assert!(!is_secret("ADDRESS", value), "{value}");
        }
    }

    #[test]
    fn a_url_with_any_password_is_recognised() {
        assert!(is_secret("DATABASE_URL", "postgres://app:hun,ter2@db/app"));
        let start = r"(https://a\.test,)?(postgres|redis|https)://[a-z]{0,3}";
        let password = r"(:[a-c0-9!$&'()*+,;=:%~é]{1,8})?";
        envlink_fuzz::holds((start, password, "(:5432)?(/.{0,8})?"), |(start, password, end)| {
            let is_found = is_secret("ADDRESS", &format!("{start}{password}@db{end}"));
            assert!(is_found || password.is_empty());
            is_found
        });
    }
}
