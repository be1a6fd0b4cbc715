//! A TCP forwarder in front of a node, on which a test can lose answers and connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use crate::harness::Machine;

/// More than the few bytes that a TLS client may send before it has the server's whole greeting.
const END_OF_HANDSHAKE: usize = 100;

pub(crate) struct FaultProxy {
    pub(crate) address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fault: Option<Fault>,
    open: Vec<Arc<TcpStream>>,
    is_closed: bool,
    /// How many more bytes pass before the connections are cut.
    allowance: Option<usize>,
    carried: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// On new connections the handshake and the requests get through, and no answer does.
    LoseAnswers,
    /// The next connection works, and all after it are closed.
    OneMore,
    Closed,
}

impl FaultProxy {
    pub(crate) fn to(target: &Machine) -> Self {
        let far: SocketAddr = target.address.parse().unwrap();
        let listener = TcpListener::bind((far.ip(), 0)).unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&proxy.state);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !state.lock().is_closed) {
                let fault = state.lock().fault;
                match (fault, TcpStream::connect(far)) {
                    (Some(Fault::Closed), _) | (_, Err(_)) => {}
                    (_, Ok(far)) => join(&state, near, far),
                }
            }
        });
        proxy
    }

    pub(crate) fn set(&self, fault: Option<Fault>) {
        self.state.lock().fault = fault;
    }

    /// Ends the connections that are open.
    pub(crate) fn cut(&self) {
        self.state.lock().cut();
    }

    /// Cuts once, after so many more bytes in either direction.
    pub(crate) fn cut_after(&self, bytes: usize) {
        self.state.lock().allowance = Some(bytes);
    }

    /// The bytes that have passed so far.
    pub(crate) fn carried(&self) -> usize {
        self.state.lock().carried
    }

    pub(crate) fn connections(&self) -> usize {
        self.state.lock().open.len()
    }
}

impl State {
    fn count(&mut self, length: usize) {
        self.carried += length;
        self.allowance = self.allowance.map(|left| left.saturating_sub(length));
        if self.allowance.take_if(|left| *left == 0).is_some() {
            self.cut();
        }
    }

    fn cut(&self) {
        self.open.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().is_closed = true;
        let _ = TcpStream::connect(self.address);
    }
}

fn join(shared: &Arc<Mutex<State>>, near: TcpStream, far: TcpStream) {
    let (near, far, mut state) = (Arc::new(near), Arc::new(far), shared.lock());
    let loses_answers = state.fault == Some(Fault::LoseAnswers);
    if state.fault == Some(Fault::OneMore) {
        state.fault = Some(Fault::Closed);
    }
    state.open.push(near.clone());

    let shared = Arc::clone(shared);
    std::thread::spawn(move || {
        let (sent, greeted_after) = (AtomicUsize::new(0), std::sync::OnceLock::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                copy(&near, &far, |length| {
                    sent.fetch_add(length, SeqCst);
                    shared.lock().count(length);
                    true
                });
            });
            copy(&far, &near, |length| {
                shared.lock().count(length);
                let hello = *greeted_after.get_or_init(|| sent.load(SeqCst));
                !loses_answers || sent.load(SeqCst) < hello + END_OF_HANDSHAKE
            });
        });
        shared.lock().open.retain(|stream| !Arc::ptr_eq(stream, &near));
    });
}

/// Passes on the pieces that `passes`, until either end closes.
fn copy(mut from: &TcpStream, mut to: &TcpStream, passes: impl Fn(usize) -> bool) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if passes(length) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
