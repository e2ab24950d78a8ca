//! Dropping and closing at the worst moments. These also run under the memory checker, which is
//! what sees a buffer freed too soon or never.

use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use sennit::{Context, ErrorKind, Filter, Pending, Rights, Single};

use crate::support::*;

type Stepped = Pair<Single, Single>;

/// Has the peer offer a large message with tag 1, and then stand still.
pub fn offered(context: &Context) -> (Stepped, Pending<Vec<u8>, Vec<u8>>) {
    let pair = stepped_pair(context);
    let send = pair.from_peer.send(1, pattern(4 * LARGE)).post();
    pair.sync();
    (pair, send)
}

#[test]
fn a_dropped_receive_that_had_no_message_takes_none() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        for _ in 0..200 {
            drop((worker.recv(1).post(), worker.recv_into(1, vec![0; 64]).post()));
        }
        from_peer.send(1, "kept").wait().unwrap();
        assert_eq!(worker.recv(1).wait().unwrap().data(), b"kept");
    });
}

#[test]
fn a_dropped_receive_puts_its_message_back_in_order() {
    on_each_transport(|context| {
        let pair = pair(context);
        for tag in 1..=3 {
            pair.from_peer.send(tag, vec![tag as u8]).wait().unwrap();
        }
        pair.sync();
        let (collected, claim) = (pair.worker.recv(2).post(), pair.worker.claim(3).post());
        assert!(collected.is_done());
        drop((claim, collected, pair.worker.recv(1).post()));
        for tag in 1..=3 {
            assert_eq!(pair.worker.recv_into(Filter::ANY, vec![0]).wait().unwrap().0, [tag]);
        }
    });
}

#[test]
fn a_message_being_fetched_goes_to_the_next_like_receive() {
    on_each_transport(|context| {
        let (pair, _send) = offered(context);
        pair.from_peer.send(1, "later").detach().unwrap();
        pair.sync();
        for _ in 0..3 {
            drop(pair.worker.recv(1).post());
        }
        let receives = [(); 2].map(|()| pair.worker.recv(1).post());
        pair.run_until(|| receives.iter().all(Pending::is_done));
        let [first, second] = receives.map(|receive| receive.wait().unwrap());
        assert!(first.data() == pattern(4 * LARGE) && second.data() == b"later");
    });
}

#[test]
fn a_message_being_fetched_goes_back_for_any_other_receive() {
    on_each_transport(|context| {
        let (pair, _send) = offered(context);
        drop(pair.worker.recv(1).post());
        let receive = pair.worker.recv_into(Filter::ANY, vec![0; 4 * LARGE]).post();
        pair.run_until(|| receive.is_done());
        assert!(receive.wait().unwrap().0 == pattern(4 * LARGE));
    });
}

#[test]
fn a_dropped_receive_keeps_its_buffer_while_that_is_written() {
    on_each_transport(|context| {
        let (pair, send) = offered(context);
        drop(pair.worker.recv_into(1, vec![0; 4 * LARGE].into_boxed_slice()).post());
        let newcomer = vec![7u8; 4 * LARGE];
        pair.run_until(|| send.is_done());
        pair.sync();
        send.wait().unwrap();
        assert!(newcomer == vec![7; 4 * LARGE]);
    });
}

#[test]
fn a_timeout_under_way_returns_without_the_buffer() {
    limited("tcp", || {
        let (pair, send) = offered(&context("tcp"));
        let error = pair.worker.recv_into(1, vec![0; 4 * LARGE]).wait_timeout(MOMENT).unwrap_err();
        assert_eq!((error.kind(), error.into_buffer()), (ErrorKind::TimedOut, None));
        pair.run_until(|| send.is_done());
        send.wait().unwrap();
    });
}

#[test]
fn a_dropped_send_keeps_its_buffer_while_that_is_read() {
    on_each_transport(|context| {
        let (pair, (witness, data)) = (stepped_pair(context), Witness::with_buffer(LARGE));
        let receive = pair.peer.recv(1).post();
        drop(pair.to_peer.send(1, data).post());
        pair.worker.progress().unwrap();
        assert!(!witness.freed());
        pair.run_until(|| receive.is_done() && witness.freed());
        assert!(receive.wait().unwrap().data() == pattern(LARGE));
    });
}

#[test]
fn a_dropped_send_that_nobody_matched_is_withdrawn() {
    on_each_transport(|context| {
        let (pair, (witness, data)) = (stepped_pair(context), Witness::with_buffer(LARGE));
        drop(pair.to_peer.send(1, data).post());
        pair.run_until(|| witness.freed());
        assert_eq!(pair.peer.probe(1).unwrap(), None);
    });
}

#[test]
fn a_panic_is_like_a_drop() {
    on_each_transport(|context| {
        let (pair, send) = offered(context);
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            let _receive = pair.worker.recv_into(1, vec![0; 4 * LARGE]).post();
            panic::resume_unwind(Box::new(()));
        }));
        assert!(unwound.is_err());
        pair.run_until(|| send.is_done());
        send.wait().unwrap();
    });
}

#[test]
fn detached_buffers_are_freed_though_nobody_waits() {
    on_each_transport(|context| {
        let (pair, (witness, data)) = (pair(context), Witness::with_buffer(8));
        pair.from_peer.send(1, data).detach().unwrap();
        for _ in 0..200 {
            pair.from_peer.send(1, "").detach().unwrap();
        }
        assert!(witness.freed());
    });
}

#[test]
fn the_last_handle_destroys_the_worker_and_frees_what_is_in_flight() {
    on_each_transport(|context| {
        let (Pair { worker, to_peer, .. }, send) = offered(context);
        let (witness, data) = Witness::with_buffer(LARGE);
        worker.recv_into(1, vec![0; 4 * LARGE]).detach().unwrap();
        to_peer.send(2, data).detach().unwrap();
        let wake = worker.wake_handle();
        worker.close_within(Duration::from_millis(100)).detach().unwrap();
        drop(worker);
        assert!(!witness.freed() && wake.wake().is_ok());
        drop(to_peer);
        assert!(witness.freed());
        assert_eq!(wake.wake().unwrap_err().kind(), ErrorKind::BadHandle);
        let buffer = send.wait().or_else(|error| error.into_buffer().ok_or(()));
        assert_eq!(buffer.unwrap().len(), 4 * LARGE);
    });
}

#[test]
fn a_payload_outlives_its_worker_and_its_thread() {
    on_each_transport(|context| {
        let pair = pair(context);
        pair.from_peer.send(1, "survivor").wait().unwrap();
        let payload = pair.worker.recv(1).wait().unwrap().into_payload();
        drop(pair);
        std::thread::spawn(move || assert_eq!(&*payload, b"survivor")).join().unwrap();
    });
}

#[test]
fn aborting_gives_back_the_buffers_of_transfers_under_way() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        let region = context.register(vec![0; LARGE], Rights::ALL).unwrap();
        let key = pair.to_peer.unpack_key(&region.pack_key(Rights::ALL).unwrap()).unwrap();
        let operations = [
            pair.to_peer.send(1, pattern(LARGE)).post(),
            key.get(0, vec![0; LARGE]).post(),
            key.put(0, pattern(LARGE)).post(),
        ];
        drop(key);
        pair.to_peer.abort().unwrap();
        for operation in operations {
            let error = operation.wait().unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Aborted | ErrorKind::Cancelled), "{error}");
            assert_eq!(error.into_buffer().unwrap().len(), LARGE);
        }
        pair.run_until(|| pair.from_peer.info().unwrap().error.is_some());
    });
}

#[test]
fn closing_finishes_sends_and_then_refuses_them() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = pair(context);
        let receive = peer.recv(1).post();
        to_peer.send(1, pattern(LARGE)).detach().unwrap();
        to_peer.close().wait().unwrap();
        assert!(receive.wait().unwrap().data() == pattern(LARGE));
        let error = to_peer.send(1, vec![1]).wait().unwrap_err();
        assert_eq!((error.kind(), error.into_buffer()), (ErrorKind::Closed, Some(vec![1])));
    });
}

#[test]
fn a_close_that_times_out_gives_back_what_was_left() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        let send = pair.to_peer.send(1, pattern(LARGE)).post();
        let closed = pair.to_peer.close_within(MOMENT).wait();
        assert_eq!(closed.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(send.wait().unwrap_err().into_buffer().unwrap().len(), LARGE);
    });
}

#[test]
fn a_region_dropped_during_a_put_is_written_no_more() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        let region = context.register(vec![0; 16 * LARGE], Rights::ALL).unwrap();
        let key = pair.to_peer.unpack_key(&region.pack_key(Rights::ALL).unwrap()).unwrap();
        let put = key.put(0, vec![1; 16 * LARGE]).post();
        pair.peer.progress().unwrap();
        drop(region);
        pair.run_until(|| put.is_done());
        let late = key.put(0, "x").post();
        pair.run_until(|| late.is_done());
        assert_eq!(late.wait().unwrap_err().kind(), ErrorKind::BadKey);
    });
}

#[test]
fn a_dropped_inbox_leaves_a_large_message_to_the_next() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        let inbox = pair.worker.inbox(1).unwrap();
        let send = pair.from_peer.send_active(1, b"", pattern(LARGE)).post();
        pair.sync();
        drop(inbox);
        pair.sync();
        assert!(!send.is_done());
        let fetch = pair.worker.inbox(1).unwrap().recv().wait().unwrap().fetch().post();
        pair.run_until(|| send.is_done() & fetch.is_done());
        assert!(fetch.wait().unwrap().data() == send.wait().unwrap());
    });
}

#[test]
fn a_dropped_multi_receive_keeps_its_buffer_while_that_is_written() {
    on_each_transport(|context| {
        let (pair, send) = offered(context);
        drop(pair.worker.recv_many(1, vec![0; 5 * LARGE], 1).unwrap());
        pair.run_until(|| send.is_done());
        pair.sync();
        send.wait().unwrap();
    });
}
