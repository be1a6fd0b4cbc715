//! A line on loopback that delays what it carries.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

/// Its delay in each direction, in microseconds.
#[derive(Clone, Default)]
pub(crate) struct Line(Arc<AtomicU64>);

impl Line {
    pub(crate) fn set_round_trip(&self, time: Duration) {
        self.0.store(time.as_micros() as u64 / 2, Ordering::Relaxed);
    }

    /// Returns the address at which it reaches `server`.
    pub(crate) fn to(&self, server: SocketAddr) -> Result<SocketAddr> {
        let (listener, line) = (TcpListener::bind("127.0.0.1:0")?, self.clone());
        let address = listener.local_addr()?;
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // The client sees its connection closed.
                let _ = TcpStream::connect(server).and_then(|server| {
                    line.carry(client.try_clone()?, server.try_clone()?)?;
                    line.carry(server, client)
                });
            }
        });
        Ok(address)
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream) -> std::io::Result<()> {
        to.set_nodelay(true)?;
        let (delay, (sent, under_way)) = (Arc::clone(&self.0), mpsc::channel());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let due = Instant::now() + Duration::from_micros(delay.load(Ordering::Relaxed));
                let _ = sent.send((due, buffer[..length].to_vec()));
            }
        });
        thread::spawn(move || {
            let _ = under_way.iter().try_for_each(|(due, bytes): (Instant, Vec<u8>)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Write)
        });
        Ok(())
    }
}
