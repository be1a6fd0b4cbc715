//! One web server for every name in the suite's `/etc/hosts`, with a package in each registry.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

const NAMES: &str = "index.crates.io static.crates.io registry.npmjs.org pypi.org files.pythonhosted.org other.example";

/// Fills a folder for each host. Each package's one function gives 42.
const PUBLISH: &str = r#"
put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }
for host in other.example intranet.example rebound.example; do echo $host | put $host/index.html; done

printf '[package]\nname = "answer"\nversion = "1.0.0"\n' | put answer-1.0.0/Cargo.toml
echo 'pub fn answer() -> u8 { 42 }' | put answer-1.0.0/src/lib.rs
crate=static.crates.io/crates/answer/1.0.0/download
tar cz answer-1.0.0 | put $crate
echo '{"dl": "https://static.crates.io/crates"}' | put index.crates.io/config.json
echo '{"name":"answer","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum < $crate | cut -c-64)'"}' | put index.crates.io/an/sw/answer

echo '{"name": "answer", "version": "1.0.0"}' | put package/package.json
echo 'module.exports = 42' | put package/index.js
tar cz package | put registry.npmjs.org/answer/-/answer-1.0.0.tgz

echo 'def main(): print(42)' | put answer.py
info=answer-1.0.dist-info wheel=answer-1.0-py3-none-any.whl
printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' | put $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' | put $info/WHEEL
printf '[console_scripts]\nanswer = answer:main\n' | put $info/entry_points.txt
: > $info/RECORD
mkdir files.pythonhosted.org
python3 -m zipfile -c files.pythonhosted.org/$wheel answer.py $info
echo "<!DOCTYPE html><a href='https://files.pythonhosted.org/$wheel'>$wheel</a>" | put pypi.org/simple/answer/index.html
"#;

/// Starts it, once. Returns the file with its certificate's issuer.
pub(crate) fn authority() -> &'static Path {
    static AUTHORITY: OnceLock<PathBuf> = OnceLock::new();
    AUTHORITY.get_or_init(|| {
        let root = tempfile::tempdir().unwrap().keep();
        assert!(
            Command::new("sh")
                .args(["-ec", PUBLISH])
                .current_dir(&root)
                .status()
                .unwrap()
                .success()
        );
        let (pem, config) = certificates();
        listen(80, None, root.clone());
        listen(443, Some(Arc::new(config)), root.clone());
        std::fs::write(root.join("authority.pem"), pem).unwrap();
        root.join("authority.pem")
    })
}

fn certificates() -> (String, ServerConfig) {
    let mut own = CertificateParams::default();
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    own.distinguished_name.push(DnType::CommonName, "the suite's authority");
    let issuer = CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap();

    let mut names =
        CertificateParams::new(Vec::from_iter(NAMES.split(' ').map(String::from))).unwrap();
    names.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let chain = vec![names.signed_by(&key, &issuer).unwrap().into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    let config = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    (
        issuer.pem(),
        config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    )
}

fn listen(port: u16, tls: Option<Arc<ServerConfig>>, root: PathBuf) {
    let listener = TcpListener::bind(("0.0.0.0", port)).unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let (tls, root) = (tls.clone(), root.clone());
            std::thread::spawn(move || match tls {
                Some(config) => {
                    answer(StreamOwned::new(ServerConnection::new(config).unwrap(), socket), &root)
                }
                None => answer(socket, &root),
            });
        }
    });
}

fn answer(mut client: impl Read + Write, root: &Path) -> Option<()> {
    let lines = BufReader::new(&mut client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let host = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("host: ").map(String::from))?;
    let file = root.join(host).join(head.first()?.split(' ').nth(1)?.trim_start_matches('/'));
    let found = std::fs::read(file.join("index.html")).or_else(|_| std::fs::read(file));
    let (status, body) = found.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all(&[head.as_bytes(), &body].concat()).and_then(|()| client.flush()).ok()
}
