use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use sennit::{Buffer, BufferMut, Counts, ErrorKind, Filter, Level};

use crate::support::*;

#[test]
fn messages_of_every_size_arrive_whole_and_in_order() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = pair(context);
        let sizes = [LARGE, 0, 1, 40_000, 8, 3 * LARGE + 1];
        let sends = sizes.map(|size| to_peer.send(7, pattern(size)).post());
        let receives = sizes.map(|_| peer.recv(7).post());
        for ((send, receive), size) in sends.into_iter().zip(receives).zip(sizes) {
            assert_eq!(send.wait().unwrap().len(), size);
            assert!(receive.wait().unwrap().data() == pattern(size));
        }
    });
}

#[test]
fn each_kind_of_buffer_comes_back_itself() {
    fn through<S: Buffer + AsRef<[u8]>, R: BufferMut + AsRef<[u8]>>(out: S, into: R) {
        let worker = context("self").worker().single().unwrap();
        let endpoint = worker.connect(&worker.address().unwrap()).unwrap();
        let addresses = (out.as_ref().as_ptr(), into.as_ref().as_ptr());
        let out = endpoint.send(1, out).wait().unwrap();
        let (into, envelope) = worker.recv_into(1, into).wait().unwrap();
        assert_eq!((out.as_ref().as_ptr(), into.as_ref().as_ptr()), addresses);
        assert_eq!((envelope.size, into.as_ref()), (3, &b"abc\0"[..]));
    }
    limited("self", || {
        through(b"abc".to_vec(), Box::<[u8]>::from([0; 4]));
        through(Box::<[u8]>::from(*b"abc"), vec![0; 4]);
        through(Bytes::copy_from_slice(b"abc"), BytesMut::zeroed(4));
        through(Arc::<[u8]>::from(*b"abc"), vec![0; 4]);
        through(String::from("abc"), vec![0; 4]);
    });
}

#[test]
fn lists_of_buffers_are_gathered_and_scattered() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        from_peer.send(1, vec![Bytes::from("ab"), Bytes::new(), "cde".into()]).wait().unwrap();
        let (parts, _) = worker.recv_into(1, vec![vec![0u8; 1], vec![0; 4]]).wait().unwrap();
        assert_eq!(parts, [&b"a"[..], b"bcde"]);
    });
}

#[test]
fn a_truncated_receive_gives_back_its_buffer_and_the_full_size() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        from_peer.send(5, "too long").wait().unwrap();
        let error = worker.recv_into(Filter::ANY, vec![0; 3]).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated);
        assert_eq!(error.envelope().map(|it| (it.tag, it.size)), Some((5, 8)));
        assert_eq!(error.into_buffer().unwrap(), b"too");

        from_peer.send(5, "too long").wait().unwrap();
        assert_eq!(worker.recv(5).limit(3).wait().unwrap_err().kind(), ErrorKind::Truncated);
    });
}

#[test]
fn a_refused_operation_gives_back_its_buffer_and_says_why() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, peer, from_peer } = shared_pair(context);
        let error = to_peer.send(1, vec![1]).fill().wait().unwrap_err();
        assert!(!error.to_string().is_empty() && error.envelope().is_none());
        assert_eq!(error.into_buffer(), Some(vec![1]));

        let foreign = Filter::ANY.source(from_peer.id());
        let error = worker.recv_into(foreign, vec![2]).detach().unwrap_err();
        assert_eq!(error.to_string(), "the endpoint belongs to another worker");
        assert_eq!(error.into_buffer(), Some(vec![2]));
        assert_eq!(worker.probe(foreign).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(worker.endpoint(from_peer.id()).unwrap_err().kind(), ErrorKind::Invalid);

        let counter = peer.counter().unwrap();
        let error = to_peer.send(1, "").counter(&counter).wait().unwrap_err();
        assert_eq!(error.to_string(), "the counter belongs to another worker");
        assert_eq!(worker.count_notifications(1, &counter).unwrap_err().kind(), ErrorKind::Invalid);
    });
}

#[test]
fn a_timeout_cancels_and_gives_back_the_buffer() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        let error = worker.recv_into(1, vec![9; 4]).wait_timeout(MOMENT).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!(error.into_buffer(), Some(vec![9; 4]));

        let receive = worker.recv(1).post();
        assert_eq!(receive.wait_done(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        from_peer.send(1, "late").wait().unwrap();
        assert_eq!(receive.wait().unwrap().data(), b"late");
    });
}

#[test]
fn the_envelope_names_the_source() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, from_peer, .. } = pair(context);
        to_peer.set_value(99).unwrap();
        from_peer.send(0x1234, "x").immediate(5).wait().unwrap();
        from_peer.send(0x1200, "y").wait().unwrap();
        let filter = Filter::masked(0x12ff, 0xff00).source(to_peer.id());
        let first = worker.recv(filter).wait().unwrap().envelope();
        assert_eq!((first.tag, first.immediate, first.source_value), (0x1234, Some(5), 99));
        assert_eq!(worker.endpoint(first.source).unwrap().id(), to_peer.id());
        assert_eq!(worker.recv(filter).wait().unwrap().envelope().immediate, None);
    });
}

#[test]
fn a_matched_send_waits_for_its_receive() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, .. } = pair(context);
        to_peer.send(1, "a").level(Level::Delivered).wait().unwrap();
        assert_eq!(peer.probe(1).unwrap().unwrap().size, 1);
        let send = to_peer.send(2, "b").level(Level::Matched).post();
        assert!(send.wait_done(MOMENT).is_err());
        peer.recv(2).wait().unwrap();
        send.wait().unwrap();
    });
}

#[test]
fn claims_are_fetched_put_back_or_declined() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        assert!(worker.try_claim(1).unwrap().is_none());
        let sends = ["first", "second"].map(|text| from_peer.send(1, text).rendezvous().post());
        let claim = worker.claim(1).wait().unwrap();
        assert_eq!((claim.envelope().size, claim.data()), (5, None));
        claim.put_back().unwrap();

        let claim = worker.try_claim(1).unwrap().unwrap();
        assert_eq!(claim.fetch_into(vec![0; 5]).wait().unwrap().0, b"first");
        drop(worker.claim(1).wait().unwrap());
        let [first, second] = sends;
        until(|| worker.progress().is_ok() && second.is_done());
        first.wait().unwrap();
        assert_eq!(second.wait().unwrap_err().kind(), ErrorKind::Declined);
    });
}

#[test]
fn a_payload_is_sent_on_without_a_copy() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, peer, from_peer } = pair(context);
        from_peer.send(1, "hello").wait().unwrap();
        let mut payload = worker.recv(1).wait().unwrap().into_payload();
        payload[0] = b'j';
        let address = payload.as_ptr();
        assert_eq!(Bytes::from(to_peer.send(2, payload).wait().unwrap()).as_ptr(), address);
        assert_eq!(peer.recv(2).wait().unwrap().data(), b"jello");
    });
}

#[test]
fn inject_copies_or_says_again() {
    on_each_transport(|context| {
        let pair = stepped_pair(context);
        let mut data = vec![0; pair.worker.info().unwrap().max_inject];
        let mut sent = 0;
        let error = loop {
            data[0] = sent as u8;
            match pair.to_peer.inject(1, &data) {
                Ok(()) => sent += 1,
                Err(error) => break error,
            }
        };
        assert!(sent > 0);
        assert_eq!(error.kind(), ErrorKind::Again);
        for number in 0..sent {
            let receive = pair.peer.recv(1).post();
            pair.run_until(|| receive.is_done());
            assert_eq!(receive.wait().unwrap().data()[0], number as u8);
        }
    });
}

#[test]
fn a_multi_receive_shows_each_message_and_ends_when_full() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        let many = worker.recv_many(Filter::ANY, vec![0; 32], 9).unwrap();
        assert!(many.recv().now().unwrap().is_none());
        for tag in 0..4 {
            from_peer.send(tag, vec![tag as u8; 5]).wait().unwrap();
        }
        let seen: Vec<_> = std::iter::from_fn(|| many.recv().wait().unwrap()).collect();
        let seen: Vec<_> = seen.iter().map(|(envelope, data)| (envelope.tag, *data)).collect();
        assert_eq!(seen, [(0, &[0; 5][..]), (1, &[1; 5]), (2, &[2; 5])]);
        assert_eq!(many.finish().wait().unwrap()[8..13], [1; 5]);
        assert_eq!(worker.recv(Filter::ANY).wait().unwrap().envelope().tag, 3);

        let error = worker.recv_many(1, vec![vec![0u8; 8]], 1).unwrap_err();
        assert_eq!(error.into_buffer().unwrap().len(), 1);
    });
}

#[test]
fn a_counter_counts_successes_and_errors() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, .. } = &pair(context);
        let counter = worker.counter().unwrap();
        for _ in 0..200 {
            to_peer.send(1, vec![0; 100]).more().counter(&counter).detach().unwrap();
        }
        counter.reach(200).wait().unwrap();
        assert_eq!(counter.reach(201).now().unwrap(), None);
        drop(worker.recv(2).counter(&counter).post());
        assert_eq!(counter.reach(201).wait().unwrap_err().kind(), ErrorKind::Counter);
        counter.add(1, 1).unwrap();
        counter.set(None, Some(7)).unwrap();
        assert_eq!(counter.read().unwrap(), Counts { successes: 201, errors: 7 });
        assert_eq!(to_peer.stats().unwrap().bytes_sent, 20_000);
    });
}
