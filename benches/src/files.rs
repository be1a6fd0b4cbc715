//! Moving files and bytes, beside rsync, scp and `ssh -L`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::measure::{compare, latency};
use crate::node::{self, Node};
use crate::process::{Server, output, prints};
use crate::ssh::Ssh;
use crate::{Bench, Result};

const LARGE: u64 = 500_000_000;
const FILES: usize = 20_000;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let ((laptop, target), ssh) = (node::linked(bench, "pair")?, Ssh::start(bench)?);
    let folder = bench.folder.path();
    fetch(&laptop, &ssh, folder).await?;
    forward(&laptop, &ssh).await?;
    let [caller, host] = [laptop.memory("VmHWM")?, target.memory("VmHWM")?];
    println!("the nodes' peaks after that, MiB: caller {caller:.1}, host {host:.1}");
    edit_and_run([&laptop, &target], &ssh, folder).await
}

/// Returns the task's id.
fn detach(laptop: &Node, line: &str) -> Result<String> {
    let exec = ["exec", "--on", "box", "--project", "app", "--detach", line];
    Ok(output(laptop.command().args(exec))?.trim().to_owned())
}

async fn fetch(laptop: &Node, ssh: &Ssh, folder: &Path) -> Result {
    let task = detach(laptop, &format!("head -c {LARGE} /dev/urandom > large"))?;
    output(laptop.command().args(["wait", &task]))?;
    let time = async |command: &mut Command| {
        let time = latency(1, async || output(command).map(drop)).await?;
        let size = fs::metadata(folder.join("large"))?.len();
        fs::remove_file(folder.join("large"))?;
        if size == LARGE { Ok(time) } else { Err(format!("{size} bytes arrived").into()) }
    };
    let source = format!("box:{}", folder.join("pair/app/large").display());
    let ours =
        async || time(laptop.command().args(["get", &task, "large", "--to"]).arg(folder)).await;
    let theirs = async || time(ssh.program("scp").arg(&source).arg(folder)).await;
    compare("a file of 500 MB, ms", ["envlink get", "scp"], ours, theirs).await
}

async fn forward(laptop: &Node, ssh: &Ssh) -> Result {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let port = server.local_addr()?.port();
    std::thread::spawn(move || {
        let piece = vec![b'x'; 100_000];
        for mut socket in server.incoming().flatten() {
            // A client that gets too little says so.
            let _ = (0..LARGE / 100_000).try_for_each(|_| socket.write_all(&piece));
        }
    });

    let task = detach(laptop, "sleep 600")?;
    // A task's port can be forwarded once the other machine has the task.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut forwarding =
        Server::start(laptop.command().args(["forward", &task, &format!("0:{port}")]))?;
    let ours = forwarding.first_line()?.split(' ').next().unwrap_or_default().to_owned();
    let theirs = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    output(ssh.program("ssh").args([
        "-O",
        "forward",
        "-L",
        &format!("{theirs}:127.0.0.1:{port}"),
        "box",
    ]))?;

    let time = async |address: &str| {
        let read = async || {
            let mut socket = io::BufReader::with_capacity(1 << 16, TcpStream::connect(address)?);
            match io::copy(&mut socket, &mut io::sink())? {
                LARGE => Ok(()),
                size => Err(format!("{size} bytes arrived").into()),
            }
        };
        latency(1, read).await
    };
    let names = ["envlink forward", "ssh -L"];
    compare(
        "500 MB through a port, ms",
        names,
        async || time(&ours).await,
        async || time(&theirs).await,
    )
    .await?;
    output(laptop.command().args(["stop", &task])).map(drop)
}

async fn edit_and_run([laptop, target]: [&Node; 2], ssh: &Ssh, folder: &Path) -> Result {
    let [work, clone, copy] = ["work", "clone", "copy"].map(|name| folder.join(name));
    for number in 0..FILES {
        let parent = work.join((number / 100).to_string());
        fs::create_dir_all(&parent)?;
        fs::write(parent.join(number.to_string()), format!("{number}\n").repeat(80))?;
    }
    let commit = "git init -q && git add . && git -c user.name=bench -c user.email=bench@invalid \
                  -c gc.auto=0 commit -qm first && git gc -q && git clone -q . ../clone";
    output(Command::new("sh").args(["-c", commit]).env("HOME", folder).current_dir(&work))?;
    output(target.command().args(["project", "add"]).arg(clone))?;

    // Returns the size of the file, which the command prints.
    let edit = || {
        let mut file = File::options().append(true).open(work.join("0/0"))?;
        file.write_all(b"more\n")?;
        Result::Ok(usize::try_from(file.metadata()?.len())?)
    };
    let ours = async || {
        let exec = ["exec", "--on", "box", "cat", "0/0"];
        prints(laptop.command().args(exec).current_dir(&work), edit()?)
    };
    let theirs = async || {
        let size = edit()?;
        output(
            ssh.rsync()
                .args(["-a", "--delete", "--exclude=.git", "./"])
                .arg(format!("box:{}", copy.display()))
                .current_dir(&work),
        )?;
        prints(&mut ssh.command(&format!("cat {}/0/0", copy.display())), size)
    };
    let what = "one edit in 20,000 files, then a command, ms";
    compare(
        what,
        ["envlink exec", "rsync and ssh"],
        async || latency(1, &ours).await,
        async || latency(1, &theirs).await,
    )
    .await
}
