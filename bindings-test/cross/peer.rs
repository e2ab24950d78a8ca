//! The Rust peer. test_cross.py describes what it does.

#![forbid(unsafe_code)]

use std::error::Error;
use std::sync::Arc;
use std::{env, fs, io};

use sennit::{ErrorKind, Rights, Worker};

const TAG_KEY: u64 = 1;
const TAG_PAYLOAD: u64 = 2;
const TAG_DONE: u64 = 3;
const ACTIVE_ID: u16 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    env::set_current_dir(env::args().nth(1).ok_or("usage: peer FOLDER")?)?;
    let payload: Arc<[u8]> = fs::read("payload")?.into();

    let worker = Worker::new()?;
    let inbox = worker.inbox(ACTIVE_ID)?;
    let region = worker.context().allocate(payload.len(), Rights::ALL)?;
    let peer = worker.connect(&exchange(&worker.address()?)?)?;

    peer.send(TAG_KEY, region.pack_key(Rights::WRITE)?).detach()?;
    let sends = [
        peer.send(TAG_PAYLOAD, payload.clone()).immediate(payload.len() as u64).post(),
        peer.send_active(ACTIVE_ID, b"rust", payload.clone()).post(),
    ];
    let key = peer.unpack_key(worker.recv(TAG_KEY).wait()?.data())?;
    let tagged = worker.recv(TAG_PAYLOAD).wait()?;
    let active = inbox.recv().wait()?.fetch().wait()?;
    key.put(0, payload).wait()?;
    for send in sends {
        send.wait()?;
    }
    peer.send(TAG_DONE, "").wait()?;
    worker.recv(TAG_DONE).wait()?;

    fs::write("transport", peer.info()?.transport)?;
    fs::write("immediate", tagged.envelope().immediate.ok_or("no immediate")?.to_string())?;
    fs::write("tagged", tagged.data())?;
    fs::write("header", active.header())?;
    fs::write("active", active.data())?;
    fs::write("put", region.memory().to_vec())?;
    match peer.close().wait() {
        Err(error) if error.kind() != ErrorKind::Closed => Err(error.into()),
        _ => Ok(()),
    }
}

fn exchange(address: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    address.iter().for_each(|byte| print!("{byte:02x}"));
    println!();
    let line = io::stdin().lines().next().ok_or("no address")??;
    let pairs = line.as_bytes().chunks(2);
    pairs.map(|pair| Ok(u8::from_str_radix(std::str::from_utf8(pair)?, 16)?)).collect()
}
