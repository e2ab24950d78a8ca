use sennit::{ErrorKind, Level};

use crate::asynchronous::runtime;
use crate::support::*;

#[test]
fn a_call_gets_its_reply_whatever_the_size() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = &pair(context);
        let inbox = peer.inbox(1).unwrap();
        for size in [0, 64, LARGE] {
            let call = to_peer.call_with_header(1, b"head", pattern(size)).post();
            until(|| !call.is_done() && peer.stats().unwrap().held_messages == 1);
            let arrival = inbox.recv().wait().unwrap();
            assert!(arrival.is_call() && arrival.header() == b"head");
            let read = arrival.read_into(vec![0; size]).post();
            until(|| !call.is_done() && read.is_done());
            arrival.reply(read.wait().unwrap().0).unwrap();
            assert_eq!(arrival.reply("again").unwrap_err().kind(), ErrorKind::Invalid);
            assert!(call.wait().unwrap().data() == pattern(size));
        }
    });
}

#[test]
fn errors_and_dropped_calls_reach_the_caller() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = &pair(context);
        let _failing = peer.on_active(1, |call| call.fail(404, "no such key").unwrap()).unwrap();
        let _dropping = peer.on_active(2, drop).unwrap();
        let error = to_peer.call(1, pattern(LARGE)).wait().unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::CallFailed, Some(404)));
        assert_eq!(error.to_string(), "no such key");
        assert_eq!(error.into_buffer().unwrap().len(), LARGE);
        let error = to_peer.call(2, "").wait().unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::Declined, None));
    });
}

#[test]
fn a_call_that_times_out_or_is_dropped_frees_both_sides() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, peer, .. } = &pair(context);
        let (request, buffer) = Witness::with_buffer(LARGE);
        let timed = async { tokio::time::timeout(MOMENT, to_peer.call(2, buffer)).await };
        assert!(runtime().block_on(timed).is_err());
        to_peer.check().level(Level::Delivered).wait().unwrap();
        until(|| worker.progress().is_ok() && request.freed());
        assert_eq!(peer.stats().unwrap().held_messages, 0);

        let inbox = peer.inbox(1).unwrap();
        let call = to_peer.call(1, "").post();
        worker.progress().unwrap();
        let served = inbox.recv().wait().unwrap();
        assert_eq!(call.wait_timeout(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        let (reply, buffer) = Witness::with_buffer(LARGE);
        served.reply(buffer).unwrap();
        until(|| worker.progress().and(peer.progress()).is_ok() && reply.freed());
    });
}
