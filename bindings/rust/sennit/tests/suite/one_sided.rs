use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use sennit::{Atomic, Endpoint, ErrorKind, Event, Extent, Key, Mode, Region, Rights};

use crate::support::*;

fn key<B, M: Mode>(endpoint: &Endpoint<M>, region: &Region<B>, rights: Rights) -> Key<M> {
    endpoint.unpack_key(&region.pack_key(rights).unwrap()).unwrap()
}

#[test]
fn puts_and_gets_reach_both_kinds_of_region() {
    fn check<B>(endpoint: &Endpoint, region: &Region<B>) {
        let key = key(endpoint, region, Rights::ALL);
        assert_eq!(key.info().unwrap().len, LARGE as u64 + 3);
        key.put(3, pattern(LARGE)).wait().unwrap();
        key.inject(0, b"ab").unwrap();
        endpoint.fence().unwrap();
        key.put(1, "xy").detach().unwrap();
        endpoint.worker().flush().wait().unwrap();
        assert!(region.memory().to_vec() == [b"axy", &pattern(LARGE)[..]].concat());
        region.memory().write(5, b"owner").unwrap();
        assert_eq!(key.get(4, vec![0; 7]).wait().unwrap(), b"\x01owner\x07");
    }
    on_each_transport(|context| {
        let pair = pair(context);
        check(&pair.to_peer, &context.allocate(LARGE + 3, Rights::ALL).unwrap());
        let registered = context.register(vec![0; LARGE + 3], Rights::ALL).unwrap();
        check(&pair.to_peer, &registered);
        assert_eq!(registered.into_buffer().unwrap()[..3], *b"axy");
    });
}

#[test]
fn batches_move_blocks_and_refuse_one_outside_the_buffer() {
    on_each_transport(|context| {
        let (pair, region) = (pair(context), context.allocate(8, Rights::ALL).unwrap());
        let key = key(&pair.to_peer, &region, Rights::ALL);
        let extent =
            |local_offset, remote_offset| Extent { local_offset, remote_offset, length: 2 };
        let extents = [extent(0, 6), extent(2, 1)];
        key.put_batch(&extents, "abcd").wait().unwrap();
        assert_eq!(region.memory().to_vec(), b"\0cd\0\0\0ab");
        assert_eq!(key.get_batch(&extents, vec![0; 4]).wait().unwrap(), b"abcd");
        for outside in [3, u64::MAX] {
            let error = key.get_batch(&[extent(outside, 0)], vec![0; 4]).wait().unwrap_err();
            assert_eq!(error.into_buffer(), Some(vec![0; 4]));
        }
    });
}

#[test]
fn atomics_return_the_earlier_value() {
    on_each_transport(|context| {
        let (pair, region) = (pair(context), context.allocate(16, Rights::ALL).unwrap());
        let key = key(&pair.to_peer, &region, Rights::ATOMIC);
        region.memory().word(0).unwrap().store(1 << 40, SeqCst);
        let steps = [
            (Atomic::Add(12), 1 << 40),
            (Atomic::And(0xff), (1 << 40) + 12),
            (Atomic::Or(5), 12),
            (Atomic::Xor(6), 13),
            (Atomic::Swap(20), 11),
            (Atomic::CompareSwap { expected: 19, new: 1 }, 20),
            (Atomic::CompareSwap { expected: 20, new: 2 }, 20),
        ];
        for (atomic, earlier) in steps {
            assert_eq!(key.atomic_u64(0, atomic).wait().unwrap(), earlier, "{atomic:?}");
        }
        assert_eq!(region.memory().word(0).unwrap().load(SeqCst), 2);
        assert_eq!(key.atomic_u32(8, Atomic::Swap(u32::MAX)).wait().unwrap(), 0);
        assert_eq!(key.atomic_u32(8, Atomic::Add(2)).wait().unwrap(), u32::MAX);
        assert_eq!(region.memory().word(8).unwrap().load(SeqCst), 1);
        let error = key.atomic_u64(4, Atomic::Add(1)).wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misaligned);
    });
}

#[test]
fn bounds_and_rights_hold() {
    on_each_transport(|context| {
        let (pair, region) = (pair(context), context.allocate(16, Rights::ALL).unwrap());
        let key = key(&pair.to_peer, &region, Rights::READ);
        assert_eq!(key.put(0, "x").wait().unwrap_err().kind(), ErrorKind::Denied);
        assert_eq!(key.get(9, vec![0; 8]).wait().unwrap_err().kind(), ErrorKind::OutOfBounds);
        assert_eq!(pair.to_peer.unpack_key(b"nonsense").unwrap_err().kind(), ErrorKind::BadKey);
        let memory = region.memory();
        assert_eq!(memory.write(9, &[0; 8]).unwrap_err().kind(), ErrorKind::OutOfBounds);
        assert_eq!(
            memory.read(usize::MAX, &mut [0; 2]).unwrap_err().kind(),
            ErrorKind::OutOfBounds
        );
        assert_eq!(memory.word(4).unwrap_err().kind(), ErrorKind::Misaligned);
        let error = context.register(vec![vec![1u8]], Rights::ALL).unwrap_err();
        assert_eq!(error.into_buffer(), Some(vec![vec![1]]));
    });
}

#[test]
fn a_mapped_key_is_a_view_that_outlives_everything_else() {
    limited("shm", || {
        let context = context("shm");
        let (pair, region) = (pair(&context), context.allocate(64, Rights::ALL).unwrap());
        let keys = [Rights::ALL, Rights::READ].map(|rights| key(&pair.to_peer, &region, rights));
        for key in &keys {
            key.get(0, vec![0]).wait().unwrap();
        }
        let [full, read_only] = [0, 1].map(|index| keys[index].memory().unwrap());
        full.write(8, b"direct").unwrap();
        assert_eq!(region.memory().to_vec()[8..14], *b"direct");
        assert_eq!(read_only.to_vec(), region.memory().to_vec());
        assert_eq!(read_only.write(0, b"x").unwrap_err().kind(), ErrorKind::Denied);
        assert_eq!(read_only.word(0).unwrap_err().kind(), ErrorKind::Denied);

        pair.to_peer.abort().unwrap();
        drop((region, pair));
        keys[0].endpoint().worker().progress().unwrap();
        full.write(0, b"late").unwrap();
        assert_eq!(full.to_vec()[..4], *b"late");
    });
}

#[test]
fn registered_memory_is_never_mapped() {
    for transport in ["self", "shm", "tcp"] {
        limited(transport, move || {
            let context = context(transport);
            let worker = context.worker().single().unwrap();
            let endpoint = worker.connect(&worker.address().unwrap()).unwrap();
            let region = context.register(vec![0; 64], Rights::ALL).unwrap();
            let key = key(&endpoint, &region, Rights::ALL);
            key.put(0, "x").wait().unwrap();
            assert_eq!(key.memory().unwrap_err().kind(), ErrorKind::Unsupported);
        });
    }
}

#[test]
fn notifications_go_to_an_inbox_a_callback_a_counter_or_the_events() {
    on_each_transport(|context| {
        let peer = context.worker().report_events().threaded().unwrap();
        let Pair { to_peer, peer, .. } = Pair::join(context.worker().single().unwrap(), peer);
        let region = context.allocate(8, Rights::ALL).unwrap();
        let key = key(&to_peer, &region, Rights::WRITE);
        let (counter, (report, reports)) = (peer.counter().unwrap(), mpsc::channel());
        let inbox = peer.notifications(1).unwrap();
        let _called = peer.on_notification(2, move |it| report.send(it).unwrap()).unwrap();
        let _counted = peer.count_notifications(3, &counter).unwrap();
        for id in 1..=4 {
            key.put(0, "x").notify(id, u64::from(id) * 10).wait().unwrap();
        }
        to_peer.flush().wait().unwrap();
        assert_eq!(inbox.recv().wait().unwrap().immediate, Some(10));
        assert_eq!(reports.recv().unwrap().immediate, Some(20));
        counter.reach(1).wait().unwrap();
        let events = peer.events().unwrap();
        assert!(matches!(events.recv().wait(), Ok(Event::Inbound(_))));
        assert!(matches!(events.recv().wait(), Ok(Event::Notification(it)) if it.tag == 4));
    });
}
