//! An operation takes only buffers that it can own, and writes only those that nobody shares.

use sennit::*;

pub fn borrowed(worker: Worker, endpoint: Endpoint, mut data: Vec<u8>) {
    let _ = worker.recv_into(1, &mut data[..]); //~ E0277
    let _ = endpoint.send(1, &data); //~ E0277
    let _ = worker.context().register(&mut data[..], Rights::ALL); //~ E0277
}

pub fn inline(worker: Worker) {
    let _ = worker.recv_into(1, [0u8; 8]); //~ E0277
}

pub fn shared(worker: Worker, key: Key, data: bytes::Bytes) {
    let _ = worker.recv_into(1, data.clone()); //~ E0277
    let _ = key.get(0, std::sync::Arc::<[u8]>::from([0])); //~ E0277
}

pub fn peers_memory_is_no_slice(region: Region, key: Key) {
    let _: &[u8] = &region.memory(); //~ E0308
    let _: &[u8] = &region; //~ E0308
    let _ = key.memory().unwrap()[0]; //~ E0608
}
