//! What this machine has to work with.

#[cfg(target_os = "linux")]
use std::path::Path;

/// Those that this process may use, so within a job of an engine, the job's.
pub fn processors() -> u32 {
    std::thread::available_parallelism().map_or(1, |count| count.get() as u32)
}

/// Zero if the system does not say.
pub fn memory_mib() -> u64 {
    #[cfg(target_os = "linux")]
    let bytes =
        <procfs::Meminfo as procfs::Current>::current().map_or(0, |memory| memory.mem_total);
    #[cfg(not(target_os = "linux"))]
    let bytes = sysinfo::System::new_with_specifics(
        sysinfo::RefreshKind::nothing()
            .with_memory(sysinfo::MemoryRefreshKind::nothing().with_ram()),
    )
    .map_or(0, |system| system.total_memory());
    bytes >> 20
}

/// Their names, sorted. Outside Linux only Apple silicon's is known.
pub fn gpus() -> Vec<String> {
    #[cfg(target_os = "linux")]
    return gpus_below(Path::new("/"));
    #[cfg(not(target_os = "linux"))]
    Vec::from_iter(
        cfg!(all(target_os = "macos", target_arch = "aarch64")).then(|| "Apple GPU".to_owned()),
    )
}

/// NVIDIA's own driver names its models. Any other GPU that can compute has a render node, and goes by its driver.
#[cfg(target_os = "linux")]
fn gpus_below(root: &Path) -> Vec<String> {
    let fields = |folder: &str, prefix: &str, file: &str, name: &str| -> Vec<String> {
        let entries = root.join(folder).read_dir().into_iter().flatten().flatten();
        let field = |entry: std::fs::DirEntry| {
            let text = std::fs::read_to_string(entry.path().join(file)).ok()?;
            text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
        };
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .filter_map(field)
            .collect()
    };
    let mut all = fields("sys/class/drm", "renderD", "device/uevent", "DRIVER=");
    all.retain(|driver| driver != "nvidia");
    all.extend(fields("proc/driver/nvidia/gpus", "", "information", "Model:"));
    all.sort();
    all
}

#[cfg(all(test, target_os = "linux"))]
#[test]
fn each_gpu_is_listed_once() -> std::io::Result<()> {
    let root = tempfile::tempdir()?;
    for (path, text) in [
        (
            "proc/driver/nvidia/gpus/0000:01:00.0/information",
            "Model: \t\t NVIDIA L4\nIRQ: \t\t 34\n",
        ),
        ("sys/class/drm/renderD128/device/uevent", "DRIVER=nvidia\n"),
        ("sys/class/drm/renderD129/device/uevent", "DRIVER=amdgpu\nPCI_CLASS=30000\n"),
        ("sys/class/drm/card1/device/uevent", "DRIVER=amdgpu\n"),
    ] {
        let path = root.path().join(path);
        path.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
        std::fs::write(path, text)?;
    }
    assert_eq!(gpus_below(root.path()), ["NVIDIA L4", "amdgpu"]);
    Ok(())
}
