//! Each crate knows only what `docs/architecture.md` says that it may, and modules depend one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Libraries that belong to a few crates, and those crates.
const CONFINED: &[(&str, &[&str])] = &[
    ("rusqlite", &["store"]),
    ("rustls", &["mesh", "node"]),
    ("oauth2", &["mesh"]),
    ("iroh", &["mesh"]),
    ("rmcp", &["mcp"]),
    ("agent-client-protocol", &["envlink", "providers"]),
    ("prost", &["api", "node"]),
    ("tonic", &["api", "client", "mesh", "node"]),
    ("tokio", &["client", "console", "envlink", "mcp", "mesh", "node", "platform", "providers"]),
];

/// What the engine's source may not name: a runtime, the file system, the network, protobuf or the mesh.
const NOT_IN_THE_ENGINE: &[&str] = &[
    "async ",
    "tokio",
    "fs::",
    "File::",
    "std::fs",
    "std::io",
    "std::net",
    "std::process",
    "std::thread",
    ".exists(",
    ".is_dir(",
    ".is_file(",
    "metadata(",
    ".canonicalize(",
    ".read_dir(",
    ".read_link(",
    "Wire",
    "prost",
    "tonic",
    "envlink_proto",
    "envlink_mesh",
    "Timestamp::now()",
];

/// Each module's path, and its code without comments and tests.
type Modules = BTreeMap<Vec<String>, String>;
/// Pairs of modules of which the first depends on the second.
type Edges = BTreeSet<(Vec<String>, Vec<String>)>;

#[test]
fn the_crates_depend_on_each_other_as_the_manual_says() {
    let manual = std::fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    for name in crates() {
        let manifest = Path::new(ROOT).join("crates").join(&name).join("Cargo.toml");
        let manifest: toml::Table = std::fs::read_to_string(manifest).unwrap().parse().unwrap();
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

#[test]
fn the_engine_is_built_without_a_runtime_protobuf_or_the_mesh() {
    let arguments = "tree --offline --package envlink-engine --edges normal --prefix none";
    let tree =
        Command::new(env!("CARGO")).args(arguments.split(' ')).current_dir(ROOT).output().unwrap();
    let listed = String::from_utf8(tree.stdout).unwrap();
    let used = BTreeSet::from_iter(listed.lines().filter_map(|line| line.split(' ').next()));
    assert!(used.contains("rusqlite"), "{}", String::from_utf8_lossy(&tree.stderr));
    for library in ["tokio", "prost", "tonic", "envlink-mesh", "envlink-platform"] {
        assert!(!used.contains(library), "the engine depends on {library}");
    }
}

#[test]
fn the_engine_imports_nothing_that_can_block_and_the_node_reaches_no_table() {
    for (module, code) in modules("engine") {
        // The clock is what the other modules' times are compared with.
        let allowed = if module == ["clock"] { "Timestamp::now()" } else { "" };
        let found = NOT_IN_THE_ENGINE.iter().find(|name| **name != allowed && code.contains(*name));
        assert_eq!(found, None, "in the engine's {}", module.join("::"));
    }
    for (module, code) in modules("node") {
        let runs_transactions = module == ["database"] || module == ["node"];
        assert!(runs_transactions || !code.contains("Tx<"), "in the node's {}", module.join("::"));
    }
}

#[test]
fn the_modules_of_a_crate_form_no_cycle() {
    for name in crates() {
        let mut edges = edges(&modules(&name));
        if !["engine", "node"].contains(&name.as_str()) {
            // A module may use the types of the one that it is a part of.
            edges.retain(|(from, to)| from.len() == to.len());
        }
        // An error contains modes and links, and parsing those can give an error.
        edges.retain(|(from, _)| !(name == "policy" && *from == ["error"]));
        assert_eq!(in_cycles(edges), [""; 0], "among the modules of {name}");
    }
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let check = |changed: &str, code: &str| {
        let sound = [
            ("", "pub use a::{x::Exported};"),
            ("a", ""),
            ("a::x", "use crate::{b::{self, f}};"),
            ("a::y", "super::x::f()"),
            ("b", ""),
        ];
        let all = sound.into_iter().chain([(changed, code)]);
        in_cycles(edges(&all.map(|(name, code)| (segments(name), code.to_owned())).collect()))
    };
    assert_eq!(check("c", "use crate::{a, b};"), [""; 0]);
    assert_eq!(check("b", "use crate::a::y::Type;"), ["a", "b"]);
    assert_eq!(check("b", "use crate::Exported;"), ["a", "b"]);
    assert_eq!(check("a::x", "use super::{\n y as other,\n};"), ["a::x", "a::y"]);
    assert_eq!(check("a::x", "super::item()"), ["a", "a::x", "a::y"]);
}

fn crates() -> impl Iterator<Item = String> {
    let folders = std::fs::read_dir(Path::new(ROOT).join("crates")).unwrap();
    folders.map(|folder| folder.unwrap().file_name().into_string().unwrap())
}

fn modules(name: &str) -> Modules {
    let source = Path::new(ROOT).join("crates").join(name).join("src");
    let files = walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |file: std::path::PathBuf| {
        let relative = file.strip_prefix(&source).unwrap().with_extension("");
        let path = relative
            .iter()
            .map(|part| part.to_str().unwrap().to_owned())
            .filter(|part| part != "lib" && part != "main");
        let text = std::fs::read_to_string(&file).unwrap();
        let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
        (
            path.collect(),
            Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n"),
        )
    };
    files.filter(|file| file.is_file()).map(read).collect()
}

/// A module depends on those inside it, and on whatever they use outside it.
fn edges(modules: &Modules) -> Edges {
    let (mut edges, exports) = (Edges::new(), exports(modules));
    for (module, code) in modules {
        edges.extend(module.split_last().map(|(_, parent)| (parent.to_vec(), module.clone())));
        for used in imports(module, code) {
            let exported = exports.iter().find(|(short, _)| used.starts_with(short));
            let mut used = exported.map_or(used, |(_, whole)| whole.clone());
            while !modules.contains_key(&used) {
                used.pop();
            }
            let shared = module.iter().zip(&used).take_while(|(one, other)| one == other).count();
            let [from, to] =
                [module, &used].map(|path| Vec::from_iter(path.iter().take(shared + 1).cloned()));
            edges.extend((from != to).then_some((from, to)));
        }
    }
    edges
}

/// The names that modules re-export from those inside them: each short path, and the whole one.
fn exports(modules: &Modules) -> BTreeMap<Vec<String>, Vec<String>> {
    let mut exports = BTreeMap::new();
    for (module, code) in modules {
        let statements = ["pub use ", "pub(crate) use "].map(|start| code.split(start).skip(1));
        for rest in statements.into_iter().flatten() {
            let statement = rest.trim_start_matches("self::").split_inclusive(';').next().unwrap();
            for path in imports(&[], &format!("crate::{statement}")) {
                let inside = |path: &[String]| [module, path].concat();
                if modules.contains_key(&inside(&path[..1])) {
                    exports.insert(inside(&path[path.len() - 1..]), inside(&path));
                }
            }
        }
    }
    exports
}

/// The modules that depend on themselves.
fn in_cycles(mut edges: Edges) -> Vec<String> {
    // Whatever nothing depends on, or depends on nothing, is in no cycle.
    loop {
        let (from, to): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(one, other)| to.contains(one) && from.contains(other));
        if edges.len() == before {
            return from.iter().map(|path| path.join("::")).collect();
        }
    }
}

/// Every path in `code` that begins with `crate` or `super`, from the top of the crate.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let parent = &module[..module.len().saturating_sub(1)];
    let mut found = Vec::new();
    for (start, base) in [("crate::", &[][..]), ("super::", parent)] {
        for (index, _) in code.match_indices(start) {
            // The part of the path before each open brace, and the path so far.
            let (mut open, mut path) = (Vec::new(), base.join("::") + "::");
            for next in code[index + start.len()..].chars() {
                match next {
                    _ if next.is_alphanumeric() || "_:".contains(next) => path.push(next),
                    '{' if path.ends_with(':') => open.push(path.clone()),
                    _ if next.is_whitespace() && path.ends_with(':') => {}
                    _ => {
                        found.extend((!path.ends_with(':')).then(|| segments(&path)));
                        open.truncate(open.len().saturating_sub(usize::from(next == '}')));
                        let Some(before) = open.last() else { break };
                        // What follows `as` is no part of any path.
                        path = if next == ' ' { path + "::-" } else { before.clone() };
                    }
                }
            }
        }
    }
    found
}

fn segments(path: &str) -> Vec<String> {
    path.split("::").filter(|part| !part.is_empty()).map(String::from).collect()
}
