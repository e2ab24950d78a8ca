//! What an operation or a region owns is out of reach, and no view outlives its owner.

use sennit::*;

pub fn buffer_in_flight(worker: Worker, buffer: Vec<u8>) {
    std::mem::forget(worker.recv_into(1, buffer).post());
    drop(buffer); //~ E0382
}

pub fn short_lived_bytes(endpoint: Endpoint) {
    let data = vec![0u8; 8];
    std::mem::forget(endpoint.send(1, &data[..]).post()); //~ E0597
}

pub fn registered_buffer(context: Context, buffer: Vec<u8>) -> u8 {
    let _region = context.register(buffer, Rights::ALL);
    buffer[0] //~ E0382
}

pub fn view_of_a_revoked_region(region: Region<Vec<u8>>) -> usize {
    let memory = region.memory();
    let _buffer = region.into_buffer(); //~ E0505
    memory.len()
}

pub fn word_of_a_dropped_key(key: Key) {
    let word = key.memory().unwrap().word(0).unwrap();
    drop(key); //~ E0505
    word.store(1, std::sync::atomic::Ordering::Relaxed);
}

pub fn data_of_a_message_put_back(message: Message) -> u8 {
    let data = message.data();
    let _ = message.put_back(); //~ E0505
    data[0]
}

pub fn header_of_a_fetched_arrival(arrival: Arrival) -> u8 {
    let header = arrival.header();
    let _ = arrival.fetch(); //~ E0505
    header[0]
}

pub fn part_of_a_finished_multi_receive(many: MultiRecv<Vec<u8>>) -> u8 {
    let (_, data) = many.recv().wait().unwrap().unwrap();
    let _ = many.finish(); //~ E0505
    data[0]
}

pub fn callback_that_borrows(worker: Worker) {
    let mut calls = 0;
    std::mem::forget(worker.on_active(1, |_| calls += 1)); //~ E0373
}

pub fn request_answered_twice(request: Request) {
    let _ = request.accept();
    let _ = request.reject(b""); //~ E0382
}
