//! What a sandbox adds to a command, and to a build.

use std::fs;

use crate::daily::share;
use crate::measure::{compare, latency};
use crate::process::output;
use crate::{Bench, Result, node};

const SOURCES: usize = 60;
const BUILD: &str = "for file in *.c; do cc -O2 -c $file -o /dev/null || exit; done";

pub(crate) async fn measure(bench: &Bench) -> Result {
    let ((laptop, target), work) = (node::linked(bench, "pair")?, bench.folder.path().join("code"));
    fs::create_dir(&work)?;
    for number in 0..SOURCES {
        let function = |name| {
            format!("int f{name}(char *text) {{ return printf(\"%s\", strchr(text, {name})); }}\n")
        };
        let functions = String::from_iter((1..40).map(function));
        fs::write(
            work.join(format!("{number}.c")),
            format!("#include <stdio.h>\n#include <string.h>\n{functions}"),
        )?;
    }
    share(&work, &target)?;

    for (what, options, line, count) in [
        ("exec true in a scratch folder", &["--project", "scratch"][..], "true", 15),
        ("exec true in a warm workspace", &[], "true", 15),
        ("a build of 60 C files", &[], BUILD, 1),
    ] {
        let exec = async |sandbox: &[&str]| {
            let mut command = laptop.command();
            command
                .args(["exec", "--on", "box", "-n"])
                .args(options)
                .args(sandbox)
                .arg(line)
                .current_dir(&work);
            latency(count, async || output(&mut command).map(drop)).await
        };
        let names = ["in a sandbox", "without"];
        compare(
            &format!("{what}, ms"),
            names,
            async || exec(&["--sandbox"]).await,
            async || exec(&[]).await,
        )
        .await?;
    }
    Ok(())
}
