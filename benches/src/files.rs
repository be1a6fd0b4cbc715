//! Moving files and bytes, beside scp and `ssh -L`.

use std::fs;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::measure::{compare, latency};
use crate::node::{self, Node};
use crate::process::{Server, output};
use crate::ssh::Ssh;
use crate::{Bench, Result};

const LARGE: u64 = 500_000_000;

pub(crate) async fn measure(bench: &Bench) -> Result {
    let ((laptop, target), ssh) = (node::linked(bench, "pair")?, Ssh::start(bench, None)?);
    let folder = bench.folder.path();
    fetch(&laptop, &ssh, folder).await?;
    forward(&laptop, &ssh).await?;
    let [caller, host] = [laptop.memory("VmHWM")?, target.memory("VmHWM")?];
    println!("the nodes' peaks after that, MiB: caller {caller:.1}, host {host:.1}");
    Ok(())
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
