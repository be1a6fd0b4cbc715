//! Compiles the protos with protox, so that building needs no `protoc`.

use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=envlink");
    let entries = std::fs::read_dir("envlink/v1")?.map(|entry| entry.map(|entry| entry.path()));
    let mut protos = entries.collect::<Result<Vec<_>, _>>()?;
    protos.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    protos.sort();
    let files = protox::compile(protos, ["."])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptor.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_transport(false)
        .boxed(".envlink.v1.AttachRequest.request.start")
        .compile_fds(files)?;
    Ok(())
}
