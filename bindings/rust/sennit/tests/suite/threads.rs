use std::thread;
use std::time::Duration;

use sennit::*;

use crate::support::*;

/// The other half, that single-owner objects are neither, is in `misuse/`.
const _: () = {
    const fn send_and_sync<T: Send + Sync>() {}
    const fn send<T: Send>() {}
    send_and_sync::<(Context, Region, Region<Vec<u8>>, Memory, Payload, WakeHandle, Error)>();
    send_and_sync::<(Worker<Shared>, Endpoint<Shared>, Listener<Shared>, Request<Shared>)>();
    send_and_sync::<(Message<Shared>, Arrival<Shared>, Event<Shared>, Binding<Shared>)>();
    send_and_sync::<(Key<Shared>, Counter<Shared>, Stream<Shared>, MultiRecv<Vec<u8>, Shared>)>();
    send_and_sync::<(Operation<u64, (), Shared>, Pending<Vec<u8>, Vec<u8>, Shared>)>();
    send_and_sync::<(Next<Inbox<Arrival<Shared>, Shared>>, Envelope, Filter, Error<Vec<u8>>)>();
    send::<Portable>();
};

#[test]
fn each_thread_gets_its_own_completions() {
    fn exchange(pair: Pair<Shared>) {
        let Pair { worker, to_peer, peer, from_peer } = &pair;
        thread::scope(|scope| {
            for tag in 0..4 {
                scope.spawn(move || {
                    for round in 0..200 {
                        to_peer.send(tag, vec![round]).wait().unwrap();
                        assert_eq!(worker.recv(tag).wait().unwrap().data(), [round]);
                    }
                });
            }
            for _ in 0..4 * 200 {
                let message = peer.recv(Filter::ANY).wait().unwrap();
                from_peer.send(message.envelope().tag, message.into_payload()).wait().unwrap();
            }
        });
    }
    on_each_transport(|context| {
        exchange(shared_pair(context));
        exchange(Pair::join(
            context.worker().threaded().unwrap(),
            context.worker().shared().unwrap(),
        ));
    });
}

#[test]
fn a_thread_times_out_and_cancels_while_another_sleeps() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &shared_pair(context);
        thread::scope(|scope| {
            let sleeper = scope.spawn(|| worker.recv(1).wait());
            for _ in 0..5 {
                let error = worker.recv_into(2, vec![2]).wait_timeout(MOMENT).unwrap_err();
                assert_eq!(
                    (error.kind(), error.into_buffer()),
                    (ErrorKind::TimedOut, Some(vec![2]))
                );
            }
            from_peer.send(1, "morning").wait().unwrap();
            assert_eq!(sleeper.join().unwrap().unwrap().data(), b"morning");
        });
    });
}

#[test]
fn a_wake_ends_every_kind_of_blocking_wait() {
    on_each_transport(|context| {
        let worker = context.worker().shared().unwrap();
        let (inbox, counter) = (worker.inbox(1).unwrap(), worker.counter().unwrap());
        thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| worker.recv(1).wait().map(drop)),
                scope.spawn(|| worker.recv(2).wait().map(drop)),
                scope.spawn(|| inbox.recv().wait().map(drop)),
                scope.spawn(|| counter.reach(1).wait()),
            ];
            while !waiters.iter().all(|waiter| waiter.is_finished()) {
                thread::sleep(MOMENT);
                worker.wake_handle().wake().unwrap();
            }
            for waiter in waiters {
                assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Woken);
            }
        });
        worker.wake_handle().wake().unwrap();
        until(|| worker.wait(Duration::MAX).is_err_and(|error| error.kind() == ErrorKind::Woken));
    });
}

#[test]
fn a_single_owner_worker_moves_only_alone() {
    on_each_transport(|context| {
        // The other side connects, so the connection outlives this side's handle to it.
        let (other, single) = (context.worker().threaded(), context.worker().single());
        let Pair { to_peer: from_peer, peer: worker, from_peer: to_peer, .. } =
            Pair::join(other.unwrap(), single.unwrap());
        let worker = worker.into_portable().expect_err("it has an endpoint");
        drop(to_peer);
        let portable = worker.into_portable().unwrap();
        from_peer.send(1, "moved").wait().unwrap();
        let receive = move || portable.into_worker().recv(1).wait().unwrap().into_payload();
        assert_eq!(&*thread::spawn(receive).join().unwrap(), b"moved");
    });
}
