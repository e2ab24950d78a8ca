//! No client can hurt another. The conformance suite tests the mechanisms behind these.

use std::time::Duration;

use sennit::{ErrorKind, Filter, Pending};

use crate::dropping::offered;
use crate::support::*;

#[test]
fn a_dropped_receive_into_a_buffer_puts_its_message_back_in_order() {
    on_each_transport(|context| {
        let pair = pair(context);
        for data in [b"first".to_vec(), pattern(LARGE), b"third".to_vec()] {
            pair.from_peer.send(1, data).detach().unwrap();
        }
        let receives = [(); 2].map(|()| pair.worker.recv_into(1, vec![0; LARGE]).post());
        receives.iter().for_each(|receive| receive.wait_done(Duration::from_secs(50)).unwrap());
        drop(receives);
        assert_eq!(pair.worker.recv(1).wait().unwrap().data(), b"first");
        assert!(pair.worker.recv(1).wait().unwrap().data() == pattern(LARGE));
        assert_eq!(pair.worker.recv(1).wait().unwrap().data(), b"third");
    });
}

#[test]
fn a_receive_into_a_buffer_that_is_dropped_under_way_loses_and_reorders_nothing() {
    on_each_transport(|context| {
        let (pair, _send) = offered(context);
        pair.from_peer.send(1, "later").detach().unwrap();
        pair.sync();
        drop(pair.worker.recv_into(1, vec![0; 4 * LARGE]).post());
        let receives = [(); 2].map(|()| pair.worker.recv(Filter::ANY).post());
        pair.run_until(|| receives.iter().all(Pending::is_done));
        let [first, second] = receives.map(|receive| receive.wait().unwrap());
        assert!(first.data() == pattern(4 * LARGE) && second.data() == b"later");
    });
}

#[test]
fn a_paused_peer_holds_up_neither_a_receive_nor_a_whole_inbox() {
    limited("tcp,self", || {
        let (pair, _send) = offered(&context("tcp,self"));
        let inbox = pair.worker.whole_inbox(3).unwrap();
        let other = pair.worker.connect(&pair.worker.address().unwrap()).unwrap();
        pair.from_peer.send_active(3, b"", pattern(4 * LARGE)).detach().unwrap();
        pair.from_peer.send_active(3, b"", "later").detach().unwrap();
        pair.sync();
        other.send(1, "whole").detach().unwrap();
        other.send_active(3, b"", "whole").detach().unwrap();
        assert_eq!(pair.worker.recv(1).wait().unwrap().data(), b"whole");
        assert_eq!(inbox.recv().wait().unwrap().data(), b"whole");
        let messages = std::cell::RefCell::new(Vec::new());
        pair.run_until(|| {
            messages.borrow_mut().extend(inbox.take(10).unwrap());
            messages.borrow().len() == 2
        });
        let messages = messages.into_inner();
        assert!(messages[0].data() == pattern(4 * LARGE) && messages[1].data() == b"later");
    });
}

#[test]
fn a_message_past_the_limit_is_refused_and_the_next_is_received() {
    limited("shm", || {
        let context = sennit::Context::builder()
            .setting("transports", "shm")
            .setting("message_limit", "100k")
            .build()
            .unwrap();
        let pair = pair(&context);
        let refused = pair.from_peer.send(1, pattern(LARGE)).post();
        pair.from_peer.send(1, "next").detach().unwrap();
        assert_eq!(pair.worker.recv(1).wait().unwrap_err().kind(), ErrorKind::TooLarge);
        assert_eq!(pair.worker.recv(1).wait().unwrap().data(), b"next");
        assert_eq!(refused.wait().unwrap_err().kind(), ErrorKind::TooLarge);
    });
}

#[test]
fn leftovers_are_dropped_only_when_asked() {
    on_each_transport(|context| {
        let pair = pair(context);
        for _ in 0..3 {
            pair.from_peer.send(1, "left").wait().unwrap();
        }
        pair.sync();
        assert_eq!(pair.worker.drop_leftovers().unwrap(), 0);
        pair.to_peer.abort().unwrap();
        assert_eq!(pair.worker.recv(1).wait().unwrap().data(), b"left");
        assert_eq!(pair.to_peer.drop_leftovers().unwrap(), 2);
        assert_eq!(pair.worker.probe(1).unwrap(), None);
    });
}
