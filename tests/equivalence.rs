//! For any repository and any edits, running a command elsewhere and applying its changes leaves the tree
//! that running it in place would, or refuses by name and changes nothing.
//!
//! `SEEDS=100..200` plays other cases than the usual ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::harness::*;
use crate::repository::*;

const SEEDS: Range<u64> = 0..24;

/// As `printf` reads them. The last is not UTF-8.
const NAMES: &[&str] = &[
    "a",
    "b",
    "c",
    "with space",
    "-dash",
    "naïve",
    "line\\nbreak",
    "st*r[s]",
    "\\042quote",
    ":colon",
    "l\\351",
];
const FOLDERS: &[&str] = &["", "src/", "src/deep/", "docs/", "secret/"];
/// Ignored in the tree, in `info/exclude`, and in the user's own file.
const IGNORED: [&str; 3] = ["log", "tmp", "bak"];

/// A random repository, and the files that its working tree has.
struct Case {
    rng: Rng,
    files: Vec<String>,
    is_sparse: bool,
}

#[derive(Debug, PartialEq)]
enum File {
    Link(PathBuf),
    Regular { runs: bool, content: String },
}

impl Case {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn happens(&mut self, one_in: u8) -> bool {
        self.rng.u8(..one_in) == 0
    }

    /// A path that nothing has had yet, as a word for the shell.
    fn new_path(&mut self, ending: &str) -> String {
        let (folder, name, number) = (self.pick(FOLDERS), self.pick(NAMES), self.rng.u32(..));
        format!("\"$(printf './{folder}{name}{number}.{ending}')\"")
    }

    fn write(&mut self, path: &str) -> String {
        format!("mkdir -p \"$(dirname {path})\"; seq -f 'line {} %g' 12 > {path}", self.rng.u32(..))
    }

    fn create(&mut self) -> String {
        let ending = self.pick(&["txt", "txt", "txt", "sql"]);
        let path = self.new_path(ending);
        self.files.push(path.clone());
        self.write(&path)
    }

    fn create_ignored(&mut self) -> String {
        let ending = self.pick(&IGNORED);
        let path = self.new_path(ending);
        self.write(&path)
    }

    fn edit(&mut self) -> String {
        let Some(index) = (!self.files.is_empty()).then(|| self.rng.usize(..self.files.len()))
        else {
            return self.create();
        };
        let (old, new) = (self.files[index].clone(), self.new_path("txt"));
        let beside = format!("mkdir -p \"$(dirname {new})\"");
        let kind = self.rng.u8(..12);
        if kind >= 8 {
            self.files.remove(index);
        }
        match kind {
            0 | 1 => self.create(),
            2 => self.create_ignored(),
            3 | 4 => format!("echo more >> {old}"),
            5 => format!("chmod +x {old}"),
            6 => format!("{beside}; ln -s {old} {new}"),
            7 => format!("{beside}; printf 'a\\r\\n\\0\\377' > {new}"),
            8 => format!("rm {old}"),
            9 => format!("rm {old}; mkdir {old}; echo inside > {old}/file"),
            10 => format!("rm {old}; ln -s elsewhere {old}"),
            _ => {
                self.files.push(new.clone());
                format!("{beside}; mv {old} {new}")
            }
        }
    }

    /// Some edits, and some of what people and agents do with git between them.
    fn edits(&mut self, most: usize) -> String {
        let step = |case: &mut Self| match case.rng.u8(..10) {
            0 => "git add -A".to_owned(),
            1 => "git add -A; git commit -qm work --allow-empty".to_owned(),
            _ => case.edit(),
        };
        Vec::from_iter((0..self.rng.usize(1..=most)).map(|_| step(self))).join("\n")
    }

    /// Makes `origin`, with two commits.
    fn origin(&mut self) -> String {
        let files = Vec::from_iter((0..10).map(|_| self.create())).join("\n");
        let filter = match self.happens(2) {
            true => "echo 'secret/** filter=crypt' > .gitattributes",
            false => "",
        };
        format!(
            "git init -q origin; cd origin; git config uploadpack.allowFilter true; echo '*.log' > .gitignore
             {filter}\n{files}\ngit add -A; git commit -qm first\n{}\ngit add -A; git commit -qm second --allow-empty",
            self.edits(3)
        )
    }

    /// Makes `caller`: a clone with work in progress.
    fn caller(&mut self) -> String {
        let partial = if self.happens(4) { "--filter=blob:none" } else { "" };
        let mut script = format!(
            "git clone -q {partial} file://$PWD/origin caller; cd caller; echo '*.tmp' >> .git/info/exclude\n{}\n{}\n",
            self.edits(5),
            self.create_ignored()
        );
        if self.happens(3) && !self.files.is_empty() {
            let (flag, file) =
                (self.pick(&["assume-unchanged", "skip-worktree"]), self.files[0].clone());
            script += &format!(
                "git add {file}; git update-index --{flag} {file}; sed -i '1s/$/ hidden/' {file}\n"
            );
        } else if self.happens(3) {
            self.is_sparse = true;
            script += "git sparse-checkout set src secret\n";
        }
        script
    }
}

/// The files of a working tree, ignored or not.
fn read(top: &Path, folder: &Path, files: &mut BTreeMap<PathBuf, File>) {
    for entry in
        folder.read_dir().unwrap().map(Result::unwrap).filter(|own| own.file_name() != ".git")
    {
        let (path, facts) = (entry.path(), entry.metadata().unwrap());
        let file = match path.read_link() {
            Ok(target) => File::Link(target),
            Err(_) if facts.is_dir() => {
                read(top, &path, files);
                continue;
            }
            Err(_) => File::Regular {
                runs: facts.permissions().mode() & 0o100 != 0,
                content: std::fs::read(&path).unwrap().escape_ascii().to_string(),
            },
        };
        files.insert(path.strip_prefix(top).unwrap().to_owned(), file);
    }
}

/// Those that are ignored, and the others.
fn files_of(top: &Path) -> (BTreeMap<PathBuf, File>, BTreeMap<PathBuf, File>) {
    let mut files = BTreeMap::new();
    read(top, top, &mut files);
    files
        .into_iter()
        .partition(|(path, _)| IGNORED.iter().any(|own| path.extension() == Some(own.as_ref())))
}

/// Returns whether the changes were applied.
fn play(laptop: &Machine, target: &Machine, seed: u64) -> bool {
    let (mut case, folder) =
        (Case { rng: Rng::with_seed(seed), files: Vec::new(), is_sparse: false }, seed.to_string());
    let (caller, twin) = (format!("{folder}/caller"), format!("{folder}/twin"));
    sh(laptop, "", &format!("mkdir {folder}"));
    sh(laptop, &folder, &case.origin());
    sh(laptop, &folder, &case.caller());
    if let Some(clone) = case.pick(&[None, Some(""), Some("--filter=blob:none")]) {
        sh(
            target,
            "",
            &format!(
                "git clone -q {clone} file://{} {folder}",
                laptop.path(&folder).join("origin").display()
            ),
        );
        target.ok(&format!("project add ../{folder}"));
    }
    let script = case.edits(8);
    eprintln!("seed {seed}:\n{script}");
    // The child of a sparse checkout gets the whole tree.
    let whole = if case.is_sparse { "git sparse-checkout disable" } else { "" };
    sh(laptop, &folder, &format!("cp -a caller twin; cd twin; {whole}\n{script}"));

    let (before, index) =
        (files_of(&laptop.path(&caller)), sh(laptop, &caller, "cksum .git/index"));
    let envlink = |line: &str, input: &str| {
        Started::new(laptop.command(line).current_dir(laptop.path(&caller)), input.as_bytes())
            .finish()
    };
    let task =
        envlink("run --json --on box --provider shell -", &format!("set -e\n{script}")).json();
    if task["taskId"].is_null() {
        assert_says!(task["message"], "partial clone");
        return false;
    }
    assert_has!(task, { "status": "completed" });
    let applied = envlink(&format!("apply --json {}", text(&task["taskId"])), "");
    assert_eq!(sh(laptop, &caller, "cksum .git/index"), index);
    if applied.status != Some(0) {
        let error = applied.exited(3).json();
        eprintln!("refused: {error}");
        let is_named = |file: &serde_json::Value| {
            text(&error["message"]).contains(&text(file).replace('\n', " "))
        };
        assert!(list(&task["changes"]["files"]).iter().any(is_named), "{error}");
        assert_eq!(files_of(&laptop.path(&caller)), before);
        return false;
    }

    let (in_place_ignored, in_place) = files_of(&laptop.path(&twin));
    let left_behind = each(&task["changes"]["leftBehind"], "name");
    for path in in_place_ignored.keys().filter(|path| !before.0.contains_key(*path)) {
        assert!(
            left_behind.iter().any(|name| path.to_string_lossy().starts_with(name)),
            "{path:?} in {task}"
        );
    }
    sh(laptop, &folder, &format!("cp -a caller applied; cd applied; {whole}"));
    let (ignored, files) = files_of(&laptop.path(&folder).join("applied"));
    assert_eq!((&ignored, files), (&before.0, in_place));

    if applied.json()["saved"].is_string() {
        envlink("apply --undo", "").exited(0);
    }
    assert_eq!(files_of(&laptop.path(&caller)), before);
    true
}

#[test]
fn running_elsewhere_and_applying_leaves_the_tree_that_running_in_place_would() {
    let (laptop, target) = linked("--access full-access --new-repos");
    for (machine, ignored) in [(&laptop, "*.bak"), (&target, "*.sql")] {
        identify(machine);
        machine.write(".config/git/ignore", ignored);
    }
    let rot13 = "'tr a-z n-za-m'";
    sh(
        &laptop,
        "",
        &format!("for key in clean smudge; do git config --global filter.crypt.$key {rot13}; done"),
    );
    sh(&target, "", "git config --global core.autocrlf true");

    let seeds = std::env::var("SEEDS").map_or(SEEDS, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let applied = seeds.clone().filter(|seed| play(&laptop, &target, *seed)).count();
    eprintln!("{applied} of {seeds:?} were applied");
    assert!(applied * 2 > seeds.count(), "only {applied} were applied");
}
