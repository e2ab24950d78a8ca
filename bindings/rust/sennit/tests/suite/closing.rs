//! Closing and aborting a whole worker on purpose.

use std::time::{Duration, Instant};

use sennit::ErrorKind;

use crate::support::*;

#[test]
fn an_awaited_close_finishes_detached_sends() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        pair.to_peer.send(1, pattern(4 * LARGE)).detach().unwrap();
        let (closed, received) = crate::asynchronous::runtime()
            .block_on(async { tokio::join!(pair.worker.close().post(), pair.peer.recv(1).post()) });
        closed.unwrap();
        assert!(received.unwrap().data() == pattern(4 * LARGE));
    });
}

#[test]
fn a_close_that_gives_up_says_how_much() {
    on_each_transport(|context| {
        let pair = pair(context);
        pair.to_peer.send(1, pattern(LARGE)).detach().unwrap();
        let error = pair.worker.close_within(10 * MOMENT).wait().unwrap_err();
        assert_eq!((error.kind(), error.envelope().unwrap().size), (ErrorKind::TimedOut, LARGE));
        assert!(error.to_string().contains(&format!("{LARGE} bytes")), "{error}");
    });
}

#[test]
fn an_aborted_worker_is_dropped_at_once() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, from_peer, .. } = pair(context);
        to_peer.send(1, pattern(LARGE)).detach().unwrap();
        let began = Instant::now();
        worker.abort().unwrap();
        drop((worker, to_peer));
        assert!(began.elapsed() < Duration::from_secs(2));
        let lost = from_peer.stream_recv(vec![0]).wait().unwrap_err();
        assert_eq!(lost.kind(), ErrorKind::PeerLost);
    });
}
