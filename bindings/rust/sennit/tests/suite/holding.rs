//! Active messages and notifications wait for an inbox, unless they are discarded on purpose.

use sennit::{Arrival, ErrorKind, Event, Level, Mode, Rights};

use crate::support::*;

fn numbers<M: Mode>(arrivals: Vec<Arrival<M>>) -> Vec<u8> {
    arrivals.iter().map(|arrival| arrival.header()[0]).collect()
}

/// Has the peer notify the worker's id 1 with each value, and returns once those have arrived.
fn notify<M: Mode>(pair: &Pair<M>, values: &[u64]) {
    let region = pair.worker.context().allocate(8, Rights::ALL).unwrap();
    let key = pair.from_peer.unpack_key(&region.pack_key(Rights::ALL).unwrap()).unwrap();
    for &value in values {
        let put = key.put(0, "x").notify(1, value).post();
        pair.run_until(|| put.is_done());
    }
    let flush = pair.from_peer.flush().post();
    pair.run_until(|| flush.is_done());
    pair.sync();
}

#[test]
fn messages_wait_in_order_for_the_first_inbox_and_for_the_next() {
    on_each_transport(|context| {
        let pair = pair(context);
        let send = |number| {
            pair.from_peer.send_active(1, &[number], "").wait().unwrap();
            pair.sync();
        };
        (0..3).for_each(send);
        let first = pair.worker.inbox(1).unwrap();
        assert_eq!(numbers(first.take(1).unwrap()), [0]);
        drop(first);
        send(3);
        drop(pair.worker.inbox(1).unwrap());
        assert_eq!(numbers(pair.worker.inbox(1).unwrap().take(9).unwrap()), [1, 2, 3]);
    });
}

#[test]
fn notifications_wait_for_the_first_inbox_and_for_the_next() {
    on_each_transport(|context| {
        let pair = pair(context);
        notify(&pair, &[10, 20]);
        for value in [10, 20] {
            let next = pair.worker.notifications(1).unwrap().recv().now().unwrap();
            assert_eq!(next.and_then(|it| it.immediate), Some(value));
        }
    });
}

#[test]
fn unread_notifications_become_events_where_those_are_reported() {
    on_each_transport(|context| {
        let worker = context.worker().report_events().single().unwrap();
        let pair = Pair::join(worker, context.worker().threaded().unwrap());
        let inbox = pair.worker.notifications(1).unwrap();
        notify(&pair, &[10]);
        drop(inbox);
        let events = pair.worker.events().unwrap().take(9).unwrap();
        let [Event::Notification(only)] = &events[..] else { panic!("{events:?}") };
        assert_eq!((only.tag, only.immediate, only.source), (1, Some(10), pair.to_peer.id()));
    });
}

#[test]
fn discarding_declines_and_frees_what_was_held() {
    on_each_transport(|context| {
        let pair = pair(context);
        let held = pair.from_peer.send_active(1, b"", pattern(LARGE)).post();
        notify(&pair, &[10]);
        assert_eq!(pair.worker.stats().unwrap().held_messages, 2);
        let _bindings = [pair.worker.discard_active(1), pair.worker.discard_notifications(1)];
        let later = pair.from_peer.send_active(1, b"", vec![1]).level(Level::Delivered).post();
        pair.run_until(|| held.is_done() && later.is_done());
        for send in [held, later] {
            assert_eq!(send.wait().unwrap_err().kind(), ErrorKind::Declined);
        }
        assert_eq!(pair.worker.stats().unwrap().held_messages, 0);
    });
}
