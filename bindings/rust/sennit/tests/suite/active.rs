use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, mpsc};

use sennit::{Context, ErrorKind, Level};

use crate::support::*;

#[test]
fn an_inbox_yields_headers_and_payloads_in_order() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        let inbox = worker.inbox(4).unwrap();
        assert_eq!(inbox.recv().wait_timeout(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        from_peer.inject_active(4, b"copied", b"a").unwrap();
        from_peer.send_active(4, b"large", pattern(LARGE)).detach().unwrap();
        from_peer.send_active(4, b"", "").eager().detach().unwrap();

        let [copied, large, empty] = [(); 3].map(|()| inbox.recv().wait().unwrap());
        assert_eq!((copied.header(), copied.data()), (&b"copied"[..], Some(&b"a"[..])));
        assert_eq!(copied.fetch().wait().unwrap().data(), b"a");
        assert_eq!((large.envelope().tag, large.envelope().size, large.data()), (4, LARGE, None));
        let large = large.fetch().wait().unwrap();
        assert!(large.header() == b"large" && large.data() == pattern(LARGE));
        assert_eq!(empty.data(), Some(&[][..]));
    });
}

#[test]
fn an_unread_inbox_counts_against_the_budget() {
    on_each_transport(|context| {
        let pair = pair(context);
        let inbox = pair.worker.inbox(4).unwrap();
        for number in 0..50 {
            pair.from_peer.send_active(4, &[number], "data").wait().unwrap();
        }
        pair.sync();
        assert_eq!(pair.worker.stats().unwrap().held_messages, 50);
        let numbers = |limit| inbox.take(limit).unwrap().iter().map(|it| it.header()[0]).collect();
        let (first, rest): (Vec<u8>, Vec<u8>) = (numbers(40), numbers(40));
        assert_eq!((first, rest), ((0..40).collect(), (40..50).collect()));
        assert_eq!(pair.worker.stats().unwrap().held_messages, 0);
    });
}

#[test]
fn an_id_is_bound_once_at_a_time() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        let first = worker.inbox(4).unwrap();
        assert_eq!(worker.on_active(4, drop).unwrap_err().kind(), ErrorKind::AddressInUse);
        from_peer.send_active(4, b"", "still bound").wait().unwrap();
        first.recv().wait().unwrap();
        drop(first);
        worker.inbox(4).unwrap();
    });
}

#[test]
fn a_single_owner_callback_need_not_be_send() {
    on_each_transport(|context| {
        let pair = pair(context);
        let kept = Rc::new(RefCell::new(Vec::new()));
        let list = kept.clone();
        let binding = pair.worker.on_active(4, move |it| list.borrow_mut().push(it)).unwrap();
        pair.from_peer.send_active(4, b"kept", "data").wait().unwrap();
        pair.sync();
        drop(binding);
        let kept = Rc::into_inner(kept).expect("the callback is freed").into_inner();
        assert_eq!(kept.iter().map(|it| it.header()).collect::<Vec<_>>(), [b"kept"]);
    });
}

#[test]
fn a_panic_stops_the_callback_and_nothing_else() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = pair(context);
        let (calls, called) = mpsc::channel();
        let callback = move |_| {
            calls.send(()).unwrap();
            std::panic::resume_unwind(Box::new("on purpose"));
        };
        let binding = peer.on_active(4, callback).unwrap();
        let error = to_peer.send_active(4, b"", "x").rendezvous().wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Declined);
        to_peer.send_active(4, b"later", "").level(Level::Delivered).wait().unwrap();
        assert_eq!(binding.finish().unwrap_err().downcast_ref(), Some(&"on purpose"));
        assert_eq!(called.iter().count(), 1);
        let held = peer.inbox(4).unwrap().recv().now().unwrap().expect("it was dropped");
        assert_eq!(held.header(), b"later");
        to_peer.check().level(Level::Delivered).wait().unwrap();
    });
}

#[test]
fn a_callback_that_waits_gets_an_error() {
    fn check<M: sennit::Mode>(pair: Pair<M>, errors: mpsc::Receiver<sennit::Error>) {
        pair.from_peer.send_active(4, b"", "").wait().unwrap();
        let mut error = None;
        pair.run_until(|| {
            error = errors.try_recv().ok();
            error.is_some()
        });
        assert!(error.unwrap().to_string().contains("callback"));
    }
    on_each_transport(|context| {
        let (pair, (report, errors)) = (pair(context), mpsc::channel());
        let worker = pair.worker.clone();
        let wait = move |_| report.send(worker.recv(1).wait().unwrap_err()).unwrap();
        let _binding = pair.worker.on_active(4, wait).unwrap();
        check(pair, errors);

        let threaded = || context.worker().threaded().unwrap();
        let (pair, (report, errors)) = (Pair::join(threaded(), threaded()), mpsc::channel());
        let worker = pair.worker.clone();
        let wait = move |_| report.send(worker.recv(1).wait().unwrap_err()).unwrap();
        let _binding = pair.worker.on_active(4, wait).unwrap();
        check(pair, errors);
    });
}

#[test]
fn a_callback_may_drop_its_own_binding_and_with_it_the_worker() {
    on_each_transport(|context: &Context| {
        let Pair { worker, to_peer, peer, from_peer } = pair(context);
        let home = Arc::new(Mutex::new(None));
        let (reach, (report, reports)) = (home.clone(), mpsc::channel());
        let captured = String::from("still here");
        let callback = move |arrival| {
            drop((arrival, reach.lock().unwrap().take()));
            report.send(captured.clone()).unwrap();
        };
        *home.lock().unwrap() = Some(peer.on_active(4, callback).unwrap());
        drop((peer, from_peer));
        let down = worker.recv(sennit::Filter::ANY.source(to_peer.id())).post();
        to_peer.send_active(4, b"", "").wait().unwrap();
        assert_eq!(down.wait().unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(reports.iter().collect::<Vec<_>>(), ["still here"]);
    });
}

#[test]
fn a_receive_cancelled_in_a_callback_is_not_adopted() {
    on_each_transport(|context| {
        let (pair, (report, reports)) = (pair(context), mpsc::channel());
        let worker = pair.worker.clone();
        let callback = move |_| {
            let cancelled = worker.recv(1).post();
            cancelled.cancel();
            drop(cancelled);
            report.send(worker.recv(1).post()).unwrap();
        };
        let _binding = pair.worker.on_active(4, callback).unwrap();
        pair.from_peer.send_active(4, b"", "").wait().unwrap();
        pair.sync();
        pair.from_peer.send(1, "mine").wait().unwrap();
        assert_eq!(reports.recv().unwrap().wait().unwrap().data(), b"mine");
    });
}
