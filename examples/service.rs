//! A key-value service that no client can hold up: service [PORT]
//!
//! A client stores with `endpoint.call_with_header(PUT, key, value)`, and reads with
//! `endpoint.call(GET, key)`. service.py is the same service in Python.

use std::collections::HashMap;
use std::env;
use std::error::Error;

use bytes::Bytes;
use sennit::{Context, Event, Message, Shared};

const GET: u16 = 1;
const PUT: u16 = 2;
const NOT_FOUND: u64 = 404;

type Store = HashMap<Vec<u8>, Bytes>;

fn serve(store: &mut Store, call: &Message<Shared>) -> sennit::Result<()> {
    if !call.is_call() {
        return Ok(());
    }
    if call.envelope().tag == PUT.into() {
        store.insert(call.header().to_vec(), Bytes::copy_from_slice(call.data()));
        return call.reply("");
    }
    match store.get(call.data()) {
        Some(value) => call.reply(value.clone()),
        None => call.fail(NOT_FOUND, "no such key"),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let port = env::args().nth(1).map_or(Ok(0), |port| port.parse())?;
    let worker = Context::new()?.worker().report_events().shared()?;
    let (gets, puts) = (worker.whole_inbox(GET)?, worker.whole_inbox(PUT)?);
    let (listener, events) = (worker.listen("127.0.0.1", port)?, worker.events()?);
    println!("listening on port {}", listener.port());

    let mut store = Store::new();
    // Dropping a client's endpoint would close it.
    let mut clients = HashMap::new();
    loop {
        tokio::select! {
            call = gets.recv() => serve(&mut store, &call?)?,
            call = puts.recv() => serve(&mut store, &call?)?,
            request = listener.request() => {
                let client = request?.accept()?;
                clients.insert(client.id(), client);
            }
            event = events.recv() => {
                if let Event::Down { endpoint, error, .. } = event? {
                    clients.remove(&endpoint);
                    worker.drop_leftovers()?;
                    eprintln!("A client has ended: {error}");
                }
            }
        }
    }
}
