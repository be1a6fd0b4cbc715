//! A sandbox's environment. It has none of the node's variables but those that are listed here.

use std::ffi::OsString;
use std::path::PathBuf;

use envlink_platform::sandbox::{CACHE, HOME, Mounts, PROGRAMS, PROXY_PORT};

use crate::Provider;
use crate::vendor::ModelService;

/// What `pip install` installs stays with the workspace, as `node_modules` and `target` do.
pub(super) const PYTHON: &str = "/sandbox/python";

const INHERITED: &str = "LANG LANGUAGE LC_ALL LC_CTYPE TZ SHELL RUSTUP_TOOLCHAIN PYENV_VERSION ANTHROPIC_MODEL GEMINI_MODEL";

/// These are inherited too, and what they name is mounted.
const INHERITED_PATHS: &str = "CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT \
    REQUESTS_CA_BUNDLE SSL_CERT_DIR SSL_CERT_FILE DOTNET_ROOT GOROOT JAVA_HOME";

/// These would lead an agent to its owner's settings, which are not there.
const OWNERS_FOLDERS: [&str; 4] =
    ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "PI_CODING_AGENT_DIR"];

const CACHES: [(&str, &str); 6] = [
    ("CARGO_HOME", "cargo"),
    ("GOMODCACHE", "go"),
    ("GRADLE_USER_HOME", "gradle"),
    ("npm_config_cache", "npm"),
    ("NUGET_PACKAGES", "nuget"),
    ("XDG_CACHE_HOME", "other"),
];

const FIXED: [(&str, &str); 10] = [
    ("HOME", HOME),
    ("USER", "sandbox"),
    ("TMPDIR", "/tmp"),
    ("ENVLINK_SANDBOX", "1"),
    ("NO_PROXY", "localhost,127.0.0.1,::1"),
    ("no_proxy", "localhost,127.0.0.1,::1"),
    ("NODE_USE_ENV_PROXY", "1"),
    ("PYTHONUSERBASE", PYTHON),
    // The system's packages are read-only, so pip installs for the user.
    ("PIP_BREAK_SYSTEM_PACKAGES", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
];

/// A later one replaces an earlier. Adds to `mounts` what they name.
pub(super) fn of(
    provider: &Provider,
    path: &[PathBuf],
    models: &[ModelService],
    mounts: &mut Mounts,
) -> Vec<(OsString, OsString)> {
    let mut all = Vec::<(OsString, OsString)>::new();
    let mut set = |name: &str, value: OsString| all.push((name.into(), value));
    let inherited = |name| Some((name, provider.settings.variable(name)?));
    INHERITED.split(' ').filter_map(inherited).for_each(|(name, value)| set(name, value));

    let rustup = provider
        .settings
        .variable("RUSTUP_HOME")
        .or_else(|| Some(envlink_platform::user_home()?.join(".rustup").into()));
    for (name, value) in INHERITED_PATHS
        .split(' ')
        .filter_map(inherited)
        .chain(rustup.map(|folder| ("RUSTUP_HOME", folder)))
    {
        let named = PathBuf::from(&value);
        if named.is_absolute() && named.exists() {
            mounts.read(named);
            set(name, value);
        }
    }
    let is_passed =
        |(name, _): &(&str, OsString)| !name.starts_with("XDG_") && !OWNERS_FOLDERS.contains(name);
    provider.harmless_variables().filter(is_passed).for_each(|(name, value)| set(name, value));

    FIXED.into_iter().for_each(|(name, value)| set(name, value.into()));
    CACHES.into_iter().for_each(|(name, folder)| set(name, format!("{CACHE}/{folder}").into()));
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        set(name, format!("http://127.0.0.1:{PROXY_PORT}").into());
    }
    let own = [PROGRAMS.into(), format!("{PYTHON}/bin").into()].into_iter();
    let path = own.chain(path.iter().cloned()).chain([format!("{CACHE}/cargo/bin").into()]);
    set("PATH", std::env::join_paths::<_, PathBuf>(path).unwrap_or_default());

    models
        .iter()
        .flat_map(ModelService::variables)
        .for_each(|(name, value)| set(name, value.into()));
    provider
        .driver
        .iter()
        .flat_map(|driver| driver.sandbox_switches)
        .for_each(|name| set(name, "1".into()));
    all
}
