//! Randomness and hashing, from the library that also does the TLS.
//!
//! This crate is internal to envlink and has no stable API.

use std::io::{self, BufRead, BufReader, Read};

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

/// The length of a stream, and its [`fingerprint`].
pub fn measure(from: impl Read) -> io::Result<(u64, String)> {
    let (mut from, mut hash, mut length) =
        (BufReader::with_capacity(1 << 16, from), Context::new(&SHA256), 0);
    while let piece @ [_, ..] = from.fill_buf()? {
        hash.update(piece);
        let read = piece.len();
        from.consume(read);
        length += read as u64;
    }
    Ok((length, HEXLOWER.encode(hash.finish().as_ref())))
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}
