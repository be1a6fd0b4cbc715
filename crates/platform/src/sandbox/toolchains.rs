//! Finding what a sandbox needs in order to run the programs that its owner has installed outside the system.
//!
//! A folder on the `PATH` is not simply mounted: `~/bin` can have a script with a password in it, and `~/.cargo`
//! has a token beside its programs.

use std::path::{Path, PathBuf};

use super::Mounts;

/// Every sandbox has these.
pub(super) const SYSTEM: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

/// The programs by which toolchains are found.
pub const TOOLS: &str = "bun bundle cargo cc clang cmake deno dotnet gcc gem git go gradle java make mvn ninja node \
    npm npx pip pip3 pnpm python python3 rg ruby rustc rustup uv uvx yarn zig";

/// The parts of an installation that are programs and libraries, and never settings or data.
const PARTS: &str =
    "bin Cellar include lib lib64 libexec opt pyvenv.cfg share ssl/cacert.pem ssl/cert.pem";

/// A folder with one of these is an installation. Others with a `bin` can be someone's project or dotfiles.
/// A `*` stands for any end of a name.
const SIGNS: &str = "bin/rustup Cellar conda-meta lib/clang lib/gcc lib/node_modules lib/pypy* lib/python3.* \
    lib/ruby lib/rustlib libexec/git-core pyvenv.cfg share/cmake-*";

/// One with these is Go's, Java's, Gradle's or Maven's, and has nothing else in it.
const SIGNS_OF_ONE_TOOL: &str = "pkg/tool lib/jvm.cfg lib/gradle-* bin/m2.conf";

/// Those of pyenv, rbenv, asdf and their like.
const SIGNS_OF_VERSION_MANAGER: &str = "installs versions";

/// By these, `pip install` fails unless it can write to pyenv's own folder.
const PYENV_HOOKS: &str = "pyenv.d/exec";

impl Mounts {
    /// Adds the first program of each of these `names` in the folders of `path`.
    pub fn add_programs<'a>(&mut self, path: &[PathBuf], names: impl IntoIterator<Item = &'a str>) {
        for name in names {
            let found =
                path.iter().map(|folder| folder.join(name)).find(|program| program.is_file());
            found.inspect(|program| self.add_program(program));
        }
    }

    /// Adds `program` under that path, with the installation that it is a part of.
    pub fn add_program(&mut self, program: &Path) {
        let Ok(real) = crate::real_path(program) else { return };
        if real != program
            && !is_system(program)
            && self.links.iter().all(|(_, link)| link != program)
        {
            self.links.push((real.clone(), program.to_owned()));
        }
        if !is_system(&real) && !self.read.iter().any(|(_, mounted)| real.starts_with(mounted)) {
            for part in installation(&real, crate::user_home().as_deref()) {
                self.hidden.extend(Some(part.join(PYENV_HOOKS)).filter(|hooks| hooks.is_dir()));
                self.read(part);
            }
        }
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|folder| path.starts_with(folder))
}

/// `program` has no links in it.
fn installation(program: &Path, home: Option<&Path>) -> Vec<PathBuf> {
    let above = |name: &str| program.ancestors().filter(|folder| folder.ends_with(name)).last();
    let in_folder = |name: &str| program.parent().filter(|folder| folder.ends_with(name))?.parent();
    let home = home.and_then(|home| crate::real_path(home).ok());
    let is_own = |prefix: &&Path| {
        prefix.parent().is_some()
            && !prefix.ends_with(".local")
            && !home.as_ref().is_some_and(|home| home.starts_with(prefix))
    };
    let prefix = above("Cellar").and_then(Path::parent).or(in_folder("bin")).filter(is_own);
    let manager =
        in_folder("shims").filter(|own| is_own(own) && has_any(own, SIGNS_OF_VERSION_MANAGER));
    match (above("node_modules"), manager, prefix) {
        (Some(packages), ..) => vec![packages.to_owned()],
        (_, Some(version_manager), _) => vec![version_manager.to_owned()],
        (.., Some(prefix)) if has_any(prefix, SIGNS_OF_ONE_TOOL) => vec![prefix.to_owned()],
        (.., Some(prefix)) if has_any(prefix, SIGNS) => {
            PARTS.split(' ').map(|part| prefix.join(part)).filter(|part| part.exists()).collect()
        }
        _ => vec![program.to_owned()],
    }
}

fn has_any(folder: &Path, signs: &str) -> bool {
    signs.split(' ').any(|sign| match sign.strip_suffix('*').and_then(|own| own.split_once('/')) {
        Some((within, beginning)) => {
            named_like(&folder.join(within), &[beginning]).next().is_some()
        }
        None => folder.join(sign).exists(),
    })
}

pub(super) fn named_like<'a>(
    folder: &Path,
    beginnings: &'a [&str],
) -> impl Iterator<Item = PathBuf> + use<'a> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let is_like = |name: &[u8]| beginnings.iter().any(|own| name.starts_with(own.as_bytes()));
    entries
        .filter(move |entry| is_like(entry.file_name().as_encoded_bytes()))
        .map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_toolchain_is_mounted_without_the_files_around_it() {
        let folder = tempfile::tempdir().unwrap();
        let home = crate::real_path(folder.path()).unwrap();
        for (files, mounted) in [
            (".cargo/bin/rustup .cargo/credentials.toml", ".cargo/bin"),
            (".local/bin/uv .local/share/keyrings/login", ".local/bin/uv"),
            ("bin/node lib/notes", "bin/node"),
            (".pyenv/shims/python .pyenv/versions/3/a", ".pyenv"),
            ("tools/shims/python tools/key", "tools/shims/python"),
            ("dotfiles/bin/rg dotfiles/bin/backup dotfiles/lib/private.rb", "dotfiles/bin/rg"),
            ("py/bin/python3 py/lib/python3.13/os.py py/ssl/client.key", "py/bin py/lib"),
            ("n/lib/node_modules/a/node_modules/b/cli.js n/etc/npmrc", "n/lib/node_modules"),
            ("brew/Cellar/go/1/bin/go brew/lib/a brew/var/postgres/a", "brew/Cellar brew/lib"),
        ] {
            let files = Vec::from_iter(files.split(' ').map(|file| home.join(file)));
            for file in &files {
                std::fs::create_dir_all(file.with_file_name("")).unwrap();
                std::fs::write(file, "").unwrap();
            }
            let expected = Vec::from_iter(mounted.split(' ').map(|part| home.join(part)));
            assert_eq!(installation(&files[0], Some(&home)), expected);
        }
    }
}
