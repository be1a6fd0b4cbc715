//! What is in a thread's sandbox: its mounts, its variables and its agent's settings.

mod variables;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use envlink_lifecycle::{RunSpec, SandboxSpec};
use envlink_platform::sandbox::{
    self, CACHE, HOME, Mounts, PROGRAMS, PROXY_PORT, Sandbox, Unavailable, toolchains,
};
use envlink_platform::{Home, private, real_path};
use envlink_policy::{self as policy, AllowedHost, Code, Error, REGISTRIES, Result, words};

use self::variables::PYTHON;
use crate::Provider;
use crate::vendor::ModelService;

/// A sandbox has its own of these. The machine's would bring its sockets, devices and processes.
const NEVER_MOUNTED: [&str; 4] = ["/dev", "/proc", "/run", "/sandbox"];

/// An argument that ends so is a part of the program. Any other file can be its settings, with a key.
const SCRIPTS: [&str; 8] = ["cjs", "jar", "js", "mjs", "py", "rb", "sh", "ts"];

/// A sandbox that is about to start.
pub(crate) struct Plan {
    pub(crate) sandbox: Sandbox,
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) models: Vec<ModelService>,
}

impl Plan {
    /// `None` for a run that is in no sandbox. `path` is where it would look for programs outside one, and
    /// `command` starts it.
    pub(crate) fn new(
        provider: &Provider,
        spec: &RunSpec,
        path: &OsStr,
        command: &[PathBuf],
    ) -> Result<Option<Self>> {
        let Some(own) = &spec.sandbox else { return Ok(None) };
        let (home, models) = (&provider.home, provider.model_services()?);
        let mut sandbox = Sandbox { folder: spec.folder.clone(), ..granted(&own.options, home)? };
        let (mut found, variables) = toolchains_of(provider, path, command, &models);
        found.read.append(&mut sandbox.mounts.read);
        sandbox.mounts = found;

        add_folders(&mut sandbox.mounts, spec, own, home).map_err(unprepared)?;
        let settings = provider.driver.and_then(|driver| driver.sandbox_settings);
        sandbox.file = settings.map(|(name, write)| (Path::new(HOME).join(name), write(&models)));
        Ok(Some(Self { sandbox, variables, models }))
    }
}

/// A sandbox that has only what its options give it.
pub(crate) fn granted(options: &policy::Sandbox, home: &Home) -> Result<Sandbox> {
    let mut ports = Vec::from_iter(options.allow_hosts.iter().filter_map(AllowedHost::local_port));
    ports.sort_unstable();
    ports.dedup();
    if let Some(port) = ports.iter().find(|port| **port < 1_024 || **port == PROXY_PORT) {
        return Err(Error::invalid(format!("a sandbox cannot have localhost:{port}"))
            .help(format!("give the server a port from 1024 on, other than {PROXY_PORT}")));
    }
    let (memory_mib, gpu) = (options.memory_mib, options.gpu);
    let mut sandbox = Sandbox { folder: "/".into(), ports, memory_mib, gpu, ..Sandbox::default() };
    sandbox::check(&sandbox).map_err(unavailable)?;
    for path in &options.allow_read {
        sandbox.mounts.read.push((check_mountable(path, home)?, path.clone()));
    }
    Ok(sandbox)
}

/// The mounts that `command` and the tools on `path` need, and the variables that go with them.
fn toolchains_of(
    provider: &Provider,
    path: &OsStr,
    command: &[PathBuf],
    models: &[ModelService],
) -> (Mounts, Vec<(OsString, OsString)>) {
    let (path, mut found) = (Vec::from_iter(std::env::split_paths(path)), Mounts::default());
    let is_script =
        |word: &&PathBuf| SCRIPTS.iter().any(|own| word.extension() == Some(own.as_ref()));
    (command.iter().take(1).chain(command.iter().skip(1).filter(is_script)))
        .filter(|program| program.is_absolute() && program.is_file())
        .for_each(|program| found.add_program(program));
    let adapted = provider.driver.and_then(|driver| driver.adapts);
    found.add_programs(&path, toolchains::TOOLS.split(' ').chain(adapted));
    let variables = variables::of(provider, &path, models, &mut found);
    found.read.retain(|(source, _)| check_mountable(source, &provider.home).is_ok());
    found.hidden.retain(|folder| check_mountable(folder, &provider.home).is_ok());
    (found, variables)
}

/// What a sandbox of `provider` has of the toolchains on the node's `PATH`, beyond the system's.
pub fn toolchain_paths(provider: &Provider) -> impl Iterator<Item = PathBuf> + use<> {
    let (found, _) =
        toolchains_of(provider, &std::env::var_os("PATH").unwrap_or_default(), &[], &[]);
    found.read.into_iter().map(|(source, _)| source)
}

/// Returns the real path.
fn check_mountable(path: &Path, home: &Home) -> Result<PathBuf> {
    let refused =
        |why: &str| Error::invalid(format!("a sandbox cannot read {}: {why}", path.display()));
    let real = real_path(path).map_err(|cause| {
        refused(&cause.kind().to_string())
            .help("that machine's owner can create that path, or change --allow-read")
    })?;
    let overlaps = |other: &Path| {
        [path, &real].iter().any(|own| own.starts_with(other) || other.starts_with(own))
    };
    if overlaps(home.path()) {
        return Err(
            refused("it overlaps the node's home").help("name the folders in it that are needed")
        );
    }
    match NEVER_MOUNTED.map(Path::new).into_iter().any(overlaps) || real == Path::new("/tmp") {
        true => Err(refused("a sandbox has its own version of that folder")),
        false => Ok(real),
    }
}

fn add_folders(
    mounts: &mut Mounts,
    spec: &RunSpec,
    own: &SandboxSpec,
    home: &Home,
) -> io::Result<()> {
    let kept = own.kept.as_ref().ok_or_else(|| io::Error::other("its folder is not ready"))?;
    let writable = [
        (home.sandbox_homes().join(spec.thread.as_str()).join("home"), HOME),
        (home.sandbox_caches().join(&own.cache), CACHE),
        (kept.join("python"), PYTHON),
    ];
    for (folder, inside) in writable {
        private::folder(&folder)?;
        mounts.write.push((folder, inside.into()));
    }
    // A cache that nothing has used for long is removed.
    File::open(home.sandbox_caches().join(&own.cache))?.set_modified(SystemTime::now())?;
    mounts.write(&own.top);
    for folder in nodes_folders(spec, home) {
        private::folder(&folder)?;
        mounts.read(folder);
    }
    own.readable.iter().for_each(|path| mounts.read(path));
    Ok(())
}

/// Where the node puts files for the thread to read.
fn nodes_folders(spec: &RunSpec, home: &Home) -> [PathBuf; 2] {
    [agent_files(spec, home), home.attachments(spec.thread.as_str())]
}

/// The folder of the plugins and policies that the thread's agent is started with.
pub(crate) fn agent_files(spec: &RunSpec, home: &Home) -> PathBuf {
    match spec.sandbox {
        Some(_) => home.sandbox_homes().join(spec.thread.as_str()).join("agents"),
        None => home.agent_files(),
    }
}

/// Does `work`, which reads the thread's folder. If that is a sandbox's, no link leads the work out of it.
pub(crate) fn reading_folder<T: Send>(
    spec: &RunSpec,
    home: &Home,
    work: impl FnOnce() -> T + Send,
) -> Result<T> {
    let Some(own) = &spec.sandbox else { return Ok(work()) };
    let mut mounts = Mounts::default();
    own.readable.iter().chain([&own.top]).for_each(|path| mounts.read(path));
    for folder in nodes_folders(spec, home) {
        private::folder(&folder).map_err(unprepared)?;
        mounts.write(folder);
    }
    sandbox::restricted(&mounts, work, || ()).map_err(unprepared)
}

/// The `envlink` that a thread's processes can start.
pub(crate) fn envlink_for(spec: &RunSpec, outside: &Path) -> PathBuf {
    spec.sandbox
        .as_ref()
        .map_or_else(|| outside.to_owned(), |_| Path::new(PROGRAMS).join("envlink"))
}

/// For an agent, to which whatever is hidden just looks absent.
pub(crate) fn briefing(SandboxSpec { options, top, .. }: &SandboxSpec) -> String {
    let hosts = REGISTRIES
        .iter()
        .map(ToString::to_string)
        .chain(options.allow_hosts.iter().map(ToString::to_string));
    let paths = options.allow_read.iter().map(|path| format!(", {}", path.display()));
    format!(
        "[envlink] You run in a sandbox. You can write only {}, your home folder and /tmp, and only the first goes back to \
         your caller. You can also read the system's programs{} and what was attached. There is no root, and none of this \
         machine's other files, logins or servers. The network is the proxy in HTTPS_PROXY, which reaches only {}. If you \
         need more, say so: only the machine's owner can allow it.",
        top.display(),
        String::from_iter(paths),
        words::list(hosts, "and"),
    )
}

pub(crate) fn unavailable(Unavailable { cause, fix }: Unavailable) -> Error {
    Error::no_sandbox(&policy::text::one_line(&cause, 400))
        .help(format!("that machine's owner can {fix}"))
}

fn unprepared(cause: io::Error) -> Error {
    Error::new(Code::SandboxUnavailable, format!("the sandbox could not be prepared: {cause}"))
}
