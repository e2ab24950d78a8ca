use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{panic, thread};

use bytes::Bytes;
use sennit::{Context, Endpoint, Level, Mode, Shared, Single, Worker};

/// Long enough for a wait to show that nothing comes.
pub const MOMENT: Duration = Duration::from_millis(20);
/// Goes by rendezvous, and is more than a ring holds.
pub const LARGE: usize = 1 << 20;

/// Runs a test in a thread of its own, so that a hang is a failure.
pub fn limited(name: &str, test: impl FnOnce() + Send + 'static) {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        let _alive = alive;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(60));
    assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected), "{name} hangs");
    thread.unwrap().join().unwrap_or_else(|panic| panic::resume_unwind(panic));
}

pub fn on_each_transport(test: fn(&Context)) {
    for transport in ["shm", "tcp"] {
        limited(transport, move || test(&context(transport)));
    }
}

pub fn context(transport: &str) -> Context {
    let builder = Context::builder().ignore_environment().setting("interfaces", "lo");
    builder.setting("transports", transport).build().unwrap()
}

/// Two connected workers, and the endpoint of each to the other. Dropping `to_peer` closes both.
pub struct Pair<M: Mode, P: Mode = Shared> {
    pub worker: Worker<M>,
    pub to_peer: Endpoint<M>,
    pub peer: Worker<P>,
    pub from_peer: Endpoint<P>,
}

impl<M: Mode, P: Mode> Pair<M, P> {
    pub fn join(worker: Worker<M>, peer: Worker<P>) -> Self {
        let to_peer = worker.connect(&peer.address().unwrap()).unwrap();
        let hello = to_peer.send(u64::MAX, "").level(Level::Matched).post();
        let greeted = peer.recv(u64::MAX).post();
        until(|| greeted.is_done() & hello.is_done());
        let from_peer = greeted.wait().unwrap().source().unwrap();
        Self { worker, to_peer, peer, from_peer }
    }

    /// Progresses both workers until `done`.
    pub fn run_until(&self, mut done: impl FnMut() -> bool) {
        until(|| {
            self.worker.progress().unwrap();
            self.peer.progress().unwrap();
            done()
        });
    }

    /// Returns once the worker has seen all that the peer has sent.
    pub fn sync(&self) {
        let marker = self.from_peer.send(u64::MAX, "").post();
        let seen = self.worker.recv(u64::MAX).post();
        self.run_until(|| marker.is_done() && seen.is_done());
        seen.wait().unwrap();
    }
}

/// The peer progresses by itself.
pub fn pair(context: &Context) -> Pair<Single> {
    Pair::join(context.worker().single().unwrap(), context.worker().threaded().unwrap())
}

pub fn shared_pair(context: &Context) -> Pair<Shared> {
    Pair::join(context.worker().shared().unwrap(), context.worker().threaded().unwrap())
}

/// The peer progresses only when told, so a test can stop a transfer half way.
pub fn stepped_pair(context: &Context) -> Pair<Single, Single> {
    Pair::join(context.worker().single().unwrap(), context.worker().single().unwrap())
}

pub fn until(mut done: impl FnMut() -> bool) {
    while !done() {
        thread::yield_now();
    }
}

pub fn pattern(size: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

/// Tells whether the buffer that came with it has been freed.
pub struct Witness(Arc<AtomicBool>);

struct Watched(Vec<u8>, Arc<AtomicBool>);

impl Witness {
    pub fn with_buffer(size: usize) -> (Self, Bytes) {
        let freed = Arc::new(AtomicBool::new(false));
        (Self(freed.clone()), Bytes::from_owner(Watched(pattern(size), freed)))
    }

    pub fn freed(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.store(true, Ordering::SeqCst);
    }
}
