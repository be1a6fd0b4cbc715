//! Each crate knows only what `docs/architecture.md` says that it may.

use std::collections::BTreeSet;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Libraries that belong to a few crates, and those crates.
const CONFINED: &[(&str, &[&str])] = &[
    ("rusqlite", &["store"]),
    ("rustls", &["mesh"]),
    ("oauth2", &["mesh"]),
    ("iroh", &["mesh"]),
    ("rmcp", &["mcp"]),
    ("agent-client-protocol", &["providers"]),
    ("prost", &["api", "node"]),
    ("tonic", &["api", "client", "mesh", "node"]),
    (
        "tokio",
        &["client", "console", "envlink", "mcp", "mesh", "node", "platform", "providers", "store"],
    ),
];

#[test]
fn the_crates_depend_on_each_other_as_the_manual_says() {
    let manual = std::fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    for folder in std::fs::read_dir(Path::new(ROOT).join("crates")).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        let manifest: toml::Table =
            std::fs::read_to_string(folder.path().join("Cargo.toml")).unwrap().parse().unwrap();
        let dependencies = manifest["dependencies"].as_table().unwrap();

        let row = manual.lines().find(|row| row.starts_with(&format!("| `{name}` |")));
        let uses = row.unwrap_or_else(|| panic!("no row for {name}")).rsplit('|').nth(1).unwrap();
        let documented: BTreeSet<&str> =
            uses.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
        let actual: BTreeSet<&str> =
            dependencies.keys().filter_map(|key| key.strip_prefix("envlink-")).collect();
        assert_eq!(actual, documented, "{name}");

        for (library, owners) in CONFINED {
            assert!(
                !dependencies.contains_key(*library) || owners.contains(&name.as_str()),
                "{name} uses {library}"
            );
        }
    }
}
