//! `mem::forget` leaks, and does nothing worse. These also run under the memory checker.

use std::mem::forget;
use std::sync::mpsc;

use sennit::Rights;

use crate::dropping::offered;
use crate::support::*;

#[test]
fn a_forgotten_receive_is_written_into_memory_that_stays() {
    on_each_transport(|context| {
        let (pair, send) = offered(context);
        forget(pair.worker.recv_into(1, vec![0; 4 * LARGE]).post());
        let newcomer = vec![7u8; 4 * LARGE];
        pair.run_until(|| send.is_done());
        pair.sync();
        send.wait().unwrap();
        assert!(newcomer == vec![7; 4 * LARGE]);
        drop(pair.to_peer);
        assert!(pair.worker.into_portable().is_err());
    });
}

#[test]
fn a_forgotten_send_is_read_from_memory_that_stays() {
    on_each_transport(|context| {
        let (pair, (witness, data)) = (stepped_pair(context), Witness::with_buffer(LARGE));
        forget(pair.to_peer.send(1, data).post());
        let receive = pair.peer.recv(1).post();
        pair.run_until(|| receive.is_done());
        assert!(receive.wait().unwrap().data() == pattern(LARGE));
        drop(pair);
        assert!(!witness.freed());
    });
}

#[test]
fn a_forgotten_region_stays_reachable() {
    on_each_transport(|context| {
        let pair = pair(context);
        let region = context.register(vec![0; 64], Rights::ALL).unwrap();
        let key = pair.to_peer.unpack_key(&region.pack_key(Rights::ALL).unwrap()).unwrap();
        forget(region);
        key.put(0, "still").wait().unwrap();
        assert_eq!(key.get(0, vec![0; 5]).wait().unwrap(), b"still");
    });
}

#[test]
fn a_forgotten_binding_keeps_its_callback_and_its_worker() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, from_peer, .. } = pair(context);
        let (report, reports) = mpsc::channel();
        forget(peer.on_active(1, move |it| report.send(it.header().to_vec()).unwrap()).unwrap());
        drop((peer, from_peer));
        to_peer.send_active(1, b"heard", "").wait().unwrap();
        assert_eq!(reports.recv().unwrap(), b"heard");
    });
}

#[test]
fn a_future_forgotten_after_a_poll_harms_no_other() {
    on_each_transport(|context| {
        let pair = pair(context);
        crate::asynchronous::runtime().block_on(async {
            let mut future = Box::pin(async { pair.worker.recv_into(1, vec![0; LARGE]).await });
            assert!(tokio::time::timeout(MOMENT, &mut future).await.is_err());
            forget(future);
            tokio::select! {
                sent = pair.from_peer.send(1, pattern(LARGE)) => assert!(sent.is_ok()),
                error = pair.worker.run() => panic!("{error}"),
            }
            // The ring may be full, and then the send needs the receiver to progress.
            let sent = pair.from_peer.send(1, "after").post();
            assert_eq!(pair.worker.recv(1).await.unwrap().data(), b"after");
            sent.await.unwrap();
        });
    });
}
