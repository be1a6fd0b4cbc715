//! Randomness and hashing, from the library that also does the TLS.
//!
//! This crate is internal to envlink and has no stable API.

use std::io::{self, BufReader, Read, Write};

use aws_lc_rs::digest::{Context, SHA256, digest};
use data_encoding::HEXLOWER;
use envlink_policy::{Code, Error, Secret};

/// The system gave no random numbers.
#[derive(Debug)]
pub struct NoRandomness;

impl From<NoRandomness> for Error {
    fn from(_: NoRandomness) -> Self {
        Self::new(Code::OrchestrationError, "the system gave no random numbers")
    }
}

pub fn random<const N: usize>() -> Result<[u8; N], NoRandomness> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| NoRandomness)?;
    Ok(bytes)
}

/// 256 random bits.
pub fn new_secret() -> Result<Secret, NoRandomness> {
    Ok(HEXLOWER.encode(&random::<32>()?).into())
}

/// The SHA-256 of `text`, in hexadecimal. A secret is stored and compared as this.
pub fn fingerprint(text: impl AsRef<[u8]>) -> String {
    HEXLOWER.encode(&sha256(text.as_ref()))
}

/// As much of the SHA-256 of `text` as makes an id.
pub fn short_hash(text: impl AsRef<[u8]>) -> [u8; 10] {
    let hash = sha256(text.as_ref());
    std::array::from_fn(|index| hash[index])
}

/// Works out a [`fingerprint`] piece by piece.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        HEXLOWER.encode(self.0.finish().as_ref())
    }
}

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The length of a stream, and its [`fingerprint`].
pub fn measure(from: impl Read) -> io::Result<(u64, String)> {
    let mut hash = Hasher::default();
    let length = io::copy(&mut BufReader::with_capacity(1 << 16, from), &mut hash)?;
    Ok((length, hash.finish()))
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}
