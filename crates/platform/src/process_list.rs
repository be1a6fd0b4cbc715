//! The processes below a supervisor.

/// A process that has not exited.
#[derive(Debug, Clone)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub first_argument: String,
    /// Its parent is alive and feeds it through a pipe of its own, as a client does a server.
    pub is_server: bool,
}

/// Every process below `supervisor`, parents first. `None` where orphans cannot be traced to it.
#[cfg(not(target_os = "linux"))]
pub fn descendants(_keeper: u32) -> Option<Vec<Process>> {
    None
}

/// Every process below `supervisor`, parents first. `None` where orphans cannot be traced to it.
#[cfg(target_os = "linux")]
pub fn descendants(supervisor: u32) -> Option<Vec<Process>> {
    use std::fs;
    use std::io::Read;

    let entry = |pid: u32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may contain anything, brackets included.
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = fields.split_whitespace();
        let (state, parent) = (fields.next()?, fields.next()?.parse::<u32>().ok()?);
        (state != "Z").then(|| (pid, parent, name.to_owned()))
    };
    let input = |pid: u32| {
        let target = fs::read_link(format!("/proc/{pid}/fd/0")).unwrap_or_default();
        target.to_string_lossy().into_owned()
    };
    let first_argument = |pid: u32| {
        let mut line = Vec::new();
        fs::File::open(format!("/proc/{pid}/cmdline"))
            .ok()?
            .take(8192)
            .read_to_end(&mut line)
            .ok()?;
        Some(String::from_utf8_lossy(line.split(|byte| *byte == 0).nth(1)?).into_owned())
    };

    let mut others: Vec<_> = crate::process::all().into_iter().filter_map(entry).collect();
    if others.is_empty() {
        return None;
    }
    let (mut found, mut parents) = (Vec::new(), vec![supervisor]);
    while let Some(ancestor) = parents.pop() {
        for (pid, parent, name) in others.extract_if(.., |(_, parent, _)| *parent == ancestor) {
            let own = input(pid);
            let is_piped = own.starts_with("pipe:") || own.starts_with("socket:");
            let is_server = parent != supervisor && is_piped && own != input(parent);
            let first_argument = first_argument(pid).unwrap_or_default();
            found.push(Process { pid, name, first_argument, is_server });
            parents.push(pid);
        }
    }
    Some(found)
}
