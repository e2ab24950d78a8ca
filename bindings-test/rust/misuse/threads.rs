//! No object of a single-owner worker can reach another thread.

use sennit::*;

fn send<T: Send>() {}
fn sync<T: Sync>() {}

pub fn not_send() {
    send::<Worker>(); //~ E0277
    send::<Endpoint>(); //~ E0277
    send::<Listener>(); //~ E0277
    send::<Request>(); //~ E0277
    send::<Message>(); //~ E0277
    send::<Arrival>(); //~ E0277
    send::<Event>(); //~ E0277
    send::<Binding>(); //~ E0277
    send::<Key>(); //~ E0277
    send::<Counter>(); //~ E0277
    send::<Stream>(); //~ E0277
    send::<Inbox<Envelope>>(); //~ E0277
    send::<MultiRecv<Vec<u8>>>(); //~ E0277
    send::<Operation<u64>>(); //~ E0277
    send::<Pending<u64>>(); //~ E0277
    send::<Next<Counter>>(); //~ E0277
}

pub fn not_sync() {
    sync::<Worker>(); //~ E0277
    sync::<Endpoint>(); //~ E0277
    sync::<Listener>(); //~ E0277
    sync::<Request>(); //~ E0277
    sync::<Message>(); //~ E0277
    sync::<Arrival>(); //~ E0277
    sync::<Event>(); //~ E0277
    sync::<Binding>(); //~ E0277
    sync::<Key>(); //~ E0277
    sync::<Counter>(); //~ E0277
    sync::<Stream>(); //~ E0277
    sync::<Inbox<Envelope>>(); //~ E0277
    sync::<MultiRecv<Vec<u8>>>(); //~ E0277
    sync::<Operation<u64>>(); //~ E0277
    sync::<Pending<u64>>(); //~ E0277
    sync::<Next<Counter>>(); //~ E0277
}

pub fn spawned(worker: Worker) {
    tokio::spawn(worker.recv(1).post()); //~ E0277
}

pub fn packed_worker_is_not_shared() {
    sync::<Portable>(); //~ E0277
}

pub fn shared_callback_must_be_send(worker: Worker<Shared>, local: std::rc::Rc<()>) {
    let callback = move |_| drop(local.clone());
    let _ = worker.on_active(1, callback); //~ E0277
}
