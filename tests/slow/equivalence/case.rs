//! Random repositories and edits, and what has to hold for each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::harness::*;
use crate::repository::*;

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
const FOLDERS: &[&str] = &["", "src/", "src/deep/", "docs/", "secret/", "lib/", "lib/inner/"];
/// What a child's git has to answer as its caller's does.
const CONTEXT: &str = "git branch --show-current; git describe --always; git log --format=%H; git rev-parse origin/main";
/// Ignored in the tree, in `info/exclude`, and in the user's own file.
const IGNORED: [&str; 3] = ["log", "tmp", "bak"];

/// A random repository, and the files that its working tree has.
struct Case {
    rng: Rng,
    files: Vec<String>,
    is_sparse: bool,
    /// `lib` and `lib/inner` are submodules, and otherwise plain folders.
    has_submodules: bool,
    has_lfs: bool,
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

    fn repository(&mut self) -> &'static str {
        if self.has_submodules { self.pick(&[".", "lib", "lib/inner"]) } else { "." }
    }

    /// Some edits, and some of what people and agents do with git between them.
    fn edits(&mut self, most: usize) -> String {
        let step = |case: &mut Self| match case.rng.u8(..10) {
            0 => format!("(cd {}; git add -A)", case.repository()),
            1 => {
                format!("(cd {}; git add -A; git commit -qm work --allow-empty)", case.repository())
            }
            _ => case.edit(),
        };
        Vec::from_iter((0..self.rng.usize(1..=most)).map(|_| step(self))).join("\n")
    }

    /// Makes `origin`, with two commits and a tag. Its submodules are their own remotes.
    fn origin(&mut self) -> String {
        let files = Vec::from_iter((0..10).map(|_| self.create())).join("\n");
        let filter =
            if self.happens(2) { "echo 'secret/** filter=crypt' >> .gitattributes" } else { "" };
        let lfs = if self.has_lfs { "echo '*.txt filter=lfs -text' > .gitattributes" } else { "" };
        let folders = if self.has_submodules { "lib/inner lib ." } else { "." };
        let in_each = |script: &str| {
            format!("for folder in {folders}; do (mkdir -p $folder; cd $folder\n{script}\n); done")
        };
        let init = in_each(&format!(
            "git init -q; git config uploadpack.allowFilter true; echo '*.log' > .gitignore\n{lfs}"
        ));
        let first = in_each(
            "for name in lib inner; do if [ -e $name/.git ]; then git submodule -q add $PWD/$name $name; fi; done
             git add -A; git commit -qm first; git tag -am first v1",
        );
        let second = in_each("git add -A; git commit -qm second --allow-empty");
        format!(
            "mkdir origin; cd origin\n{init}\n{filter}\n{files}\n{first}\n{}\n{second}",
            self.edits(3)
        )
    }

    /// Makes `caller`: a clone with work in progress.
    fn caller(&mut self) -> String {
        let kind = self.pick(&["", "", "--filter=blob:none", "--depth=1"]);
        let mut script = format!(
            "git clone -q --recurse-submodules {kind} file://$PWD/origin caller; cd caller; echo '*.tmp' >> .git/info/exclude
             git submodule foreach -q --recursive 'echo \"*.tmp\" >> $(git rev-parse --git-path info/exclude)'\n{}\n{}\n",
            self.edits(5),
            self.create_ignored()
        );
        if self.has_submodules {
            return script;
        }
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
fn play(laptop: &Machine, target: &Machine, seed: u64, has_lfs: bool) -> bool {
    let (rng, has_submodules, folder) = (Rng::with_seed(seed), seed % 3 == 1, seed.to_string());
    let mut case = Case { rng, files: Vec::new(), is_sparse: false, has_submodules, has_lfs };
    let (caller, twin) = (format!("{folder}/caller"), format!("{folder}/twin"));
    sh(laptop, "", &format!("mkdir {folder}"));
    sh(laptop, &folder, &case.origin());
    sh(laptop, &folder, &case.caller());
    if let Some(clone) = case.pick(&[
        None,
        Some(""),
        Some("--filter=blob:none"),
        Some("--depth=1"),
        Some("--recurse-submodules"),
    ]) {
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
    if !script.contains("git add") {
        sh(laptop, &caller, "git init -q nested");
    }
    // The child of a sparse checkout gets the whole tree.
    let whole = if case.is_sparse { "git sparse-checkout disable" } else { "" };
    sh(laptop, &folder, &format!("cp -a caller twin; cd twin; {whole}\n{script}"));

    let (before, index) =
        (files_of(&laptop.path(&caller)), sh(laptop, &caller, "cksum .git/index"));
    let envlink = |line: &str, input: &str| {
        Started::new(laptop.command(line).current_dir(laptop.path(&caller)), input.as_bytes())
            .finish()
    };
    let task = envlink(
        "run --json --on box --provider shell -",
        &format!("set -e; {CONTEXT}\n{{\n{script}\n}} >/dev/null 2>&1"),
    )
    .json();
    assert_has!(task, { "status": "completed", "summary": sh(laptop, &caller, CONTEXT) });
    if let Some(branch) = task["changes"]["branch"].as_str().filter(|_| has_submodules) {
        // Each commit that the branch names in a submodule is there.
        sh(
            laptop,
            &caller,
            &format!(
                "inner=$(git -C lib rev-parse $(git rev-parse {branch}:lib):inner); git -C lib/inner cat-file -e $inner"
            ),
        );
    }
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

    let after = files_of(&laptop.path(&caller));
    // The caller now has all that the child has.
    let synced = follow_up(laptop, &task, "--sync", "true");
    assert_has!(synced, { "status": "completed" });
    assert!(list(&synced["changes"]["files"]).is_empty(), "{synced}");

    let heads = || {
        sh(
            laptop,
            &caller,
            "git rev-parse HEAD; git submodule foreach -q --recursive git rev-parse HEAD",
        )
    };
    let (old_heads, undo) = (heads(), |applied: &Finished| {
        if applied.json()["saved"].is_string() {
            envlink("apply --undo", "").exited(0);
        }
        assert_eq!(files_of(&laptop.path(&caller)), before);
    });
    undo(&applied);
    let committed = envlink(&format!("apply --json --commits {}", id(&task)), "");
    match committed.status {
        Some(0) => assert_eq!(files_of(&laptop.path(&caller)), after),
        _ => assert_has!(committed.json(), { "code": "request_conflict" }),
    }
    undo(&committed);
    assert_eq!(heads(), old_heads);
    true
}

pub(crate) fn play_all(seeds: Range<u64>, has_lfs: bool) {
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
    if has_lfs {
        sh(&laptop, "", "git lfs install --skip-repo");
    }

    let seeds = std::env::var("SEEDS").map_or(seeds, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let applied = seeds.clone().filter(|seed| play(&laptop, &target, *seed, has_lfs)).count();
    eprintln!("{applied} of {seeds:?} were applied");
    assert!(applied * 2 > seeds.count(), "only {applied} were applied");
}
