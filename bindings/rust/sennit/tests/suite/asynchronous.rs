use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use sennit::{ErrorKind, Level, Mode, Rights};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, LocalSet, yield_now};
use tokio::time::{sleep, timeout};

use crate::support::*;

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Runs an async function of a `Pair` with each mode of worker, on each transport.
macro_rules! in_every_mode {
    ($test:ident) => {
        on_each_transport(|context| {
            let threaded = || context.worker().threaded().unwrap();
            runtime().block_on($test(pair(context)));
            runtime().block_on($test(shared_pair(context)));
            runtime().block_on($test(Pair::join(threaded(), threaded())));
        })
    };
}

#[test]
fn a_sleeping_task_is_woken_for_each_message() {
    async fn test<M: Mode>(Pair { worker, to_peer, peer, from_peer }: Pair<M>) {
        let echo = thread::spawn(move || {
            for _ in 0..100 {
                from_peer.send(2, peer.recv(1).wait().unwrap().into_payload()).wait().unwrap();
            }
            peer
        });
        for round in 0..100 {
            let size = if round % 25 == 0 { LARGE } else { round };
            to_peer.send(1, pattern(size)).await.unwrap();
            assert!(worker.recv(2).await.unwrap().data() == pattern(size));
        }
        let _serving = timeout(MOMENT, worker.run()).await;
        echo.join().unwrap();
    }
    in_every_mode!(test);
}

#[test]
fn select_loses_no_message_and_keeps_their_order() {
    async fn test<M: Mode>(pair: Pair<M>) {
        let Pair { worker, from_peer, .. } = &pair;
        let size = |number: usize| if number % 10 == 3 { LARGE + number } else { number };
        for number in 0..60 {
            from_peer.send(1, pattern(size(number))).detach().unwrap();
        }
        let (mut received, mut dropped) = (0, 0);
        while received < 60 {
            // Every other receive is dropped unpolled, and the rest after a single poll.
            drop(worker.recv(1).post());
            tokio::select! {
                biased;
                message = worker.recv(1) => {
                    assert!(message.unwrap().data() == pattern(size(received)));
                    received += 1;
                }
                () = async {} => dropped += 1,
            }
            yield_now().await;
        }
        assert!(worker.probe(1).unwrap().is_none(), "after {dropped} drops");
    }
    in_every_mode!(test);
}

#[test]
fn inboxes_counters_and_multi_receives_wake_their_tasks() {
    async fn test<M: Mode>(pair: Pair<M>) {
        let Pair { worker, from_peer, .. } = &pair;
        let (inbox, counter) = (worker.inbox(1).unwrap(), worker.counter().unwrap());
        let many = worker.recv_many(2, vec![0; 64], 1).unwrap();
        worker.recv(3).counter(&counter).detach().unwrap();
        let sender = from_peer.clone();
        let later = |send: fn(&sennit::Endpoint<sennit::Shared>)| {
            let sender = sender.clone();
            thread::spawn(move || {
                thread::sleep(MOMENT);
                send(&sender);
            })
        };
        later(|to| to.inject_active(1, b"header", b"").unwrap());
        assert_eq!(inbox.recv().await.unwrap().header(), b"header");
        later(|to| to.inject(2, b"packed").unwrap());
        assert_eq!(many.recv().await.unwrap().unwrap().1, b"packed");
        later(|to| to.inject(3, b"").unwrap());
        counter.reach(1).await.unwrap();
        assert_eq!(many.finish().await.unwrap().len(), 64);
    }
    in_every_mode!(test);
}

#[test]
fn an_idle_worker_lets_the_runtime_sleep_even_with_an_unread_inbox() {
    async fn test<M: Mode>(pair: Pair<M>) {
        let (unread, empty) = (pair.worker.inbox(1).unwrap(), pair.worker.inbox(2).unwrap());
        pair.from_peer.send_active(1, b"", "").await.unwrap();
        pair.sync();
        let mut idle = pin!(async { tokio::join!(pair.worker.recv(1), empty.recv()) });
        let mut polls = 0;
        let counted = poll_fn(|cx| {
            polls += 1;
            idle.as_mut().poll(cx)
        });
        assert!(timeout(10 * MOMENT, counted).await.is_err());
        assert!(polls < 200, "polled {polls} times");
        assert!(unread.recv().now().unwrap().is_some());
    }
    in_every_mode!(test);
}

#[test]
fn run_serves_a_peer_while_nothing_else_is_awaited() {
    async fn test<M: Mode>(pair: Pair<M>) {
        let Pair { worker, from_peer, .. } = &pair;
        let region = worker.context().register(vec![0; 4], Rights::ALL).unwrap();
        let key = from_peer.unpack_key(&region.pack_key(Rights::ALL).unwrap()).unwrap();
        tokio::select! {
            put = key.put(0, "data") => assert!(put.is_ok()),
            error = worker.run() => panic!("{error}"),
        }
        assert_eq!(region.into_buffer().unwrap(), b"data");
    }
    in_every_mode!(test);
}

#[test]
fn streams_are_async_read_and_write() {
    async fn test<M: Mode>(Pair { to_peer, from_peer, .. }: Pair<M>) {
        let echo = tokio::spawn(async move {
            let (mut reader, mut writer) = tokio::io::split(from_peer.stream());
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            writer.shutdown().await.unwrap();
            from_peer
        });
        let (mut reader, mut writer) = tokio::io::split(to_peer.stream());
        assert!(timeout(MOMENT, reader.read_u8()).await.is_err());
        let mut all = Vec::new();
        let write = async {
            writer.write_all(&pattern(3 * LARGE)).await?;
            writer.shutdown().await
        };
        tokio::try_join!(write, reader.read_to_end(&mut all)).unwrap();
        assert!(all == pattern(3 * LARGE));
        echo.await.unwrap();
    }
    in_every_mode!(test);
}

#[test]
fn a_worker_can_move_from_one_runtime_to_another() {
    fn test<M: Mode>(Pair { to_peer, .. }: Pair<M>) {
        let ask = || async { to_peer.check().level(Level::Delivered).await.unwrap() };
        let idle = runtime();
        idle.block_on(ask());
        runtime().block_on(ask());
        runtime().block_on(ask());
        idle.block_on(ask());
    }
    on_each_transport(|context| {
        test(pair(context));
        test(shared_pair(context));
    });
}

#[test]
fn many_tasks_and_a_blocking_thread_share_a_worker() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, peer, from_peer } = shared_pair(context);
        let _echo = peer.on_active(1, move |arrival| {
            from_peer.send(arrival.header()[0].into(), vec![arrival.header()[1]]).detach().unwrap();
        });
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let mut tasks = JoinSet::new();
        for tag in 1..=50 {
            let (worker, to_peer) = (worker.clone(), to_peer.clone());
            let task = async move {
                for round in 0..20 {
                    to_peer.send_active(1, &[tag, round], "").await.unwrap();
                    assert_eq!(worker.recv(u64::from(tag)).await.unwrap().data(), [round]);
                }
            };
            tasks.spawn_on(task, runtime.handle());
        }
        for round in 0..100 {
            to_peer.send_active(1, &[0, round], "").wait().unwrap();
            assert_eq!(worker.recv(0).wait().unwrap().data(), [round]);
        }
        assert_eq!(runtime.block_on(tasks.join_all()).len(), 50);
    });
}

#[test]
fn a_call_outside_any_future_rearms_a_single_owner_worker() {
    for transport in ["self", "shm", "tcp"] {
        limited(transport, move || {
            let worker = context(transport).worker().single().unwrap();
            let endpoint = worker.connect(&worker.address().unwrap()).unwrap();
            LocalSet::new().block_on(&runtime(), async {
                endpoint.check().await.unwrap();
                let sleeper = tokio::task::spawn_local(worker.recv(1).post());
                sleep(MOMENT).await;
                endpoint.send(1, "held back").more().detach().unwrap();
                assert_eq!(sleeper.await.unwrap().unwrap().data(), b"held back");
            });
        });
    }
}

#[test]
fn the_driver_task_neither_keeps_the_worker_nor_outlives_it() {
    on_each_transport(|context| {
        runtime().block_on(async {
            let worker = context.worker().shared().unwrap();
            assert!(timeout(MOMENT, worker.recv(1)).await.is_err());
            let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
            assert_eq!(tasks(), 1);
            let wake = worker.wake_handle();
            drop(worker);
            assert!(wake.wake().is_err());
            while tasks() > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        });
    });
}

#[test]
fn a_task_that_is_always_ready_lets_others_run() {
    limited("self", || {
        let worker = context("self").worker().shared().unwrap();
        let endpoint = worker.connect(&worker.address().unwrap()).unwrap();
        runtime().block_on(async {
            let turns = Arc::new(AtomicU32::new(0));
            let counted = turns.clone();
            tokio::spawn(async move { counted.fetch_add(1, SeqCst) });
            for _ in 0..1000 {
                endpoint.send(1, "").await.unwrap();
            }
            assert_eq!(turns.load(SeqCst), 1);
        });
    });
}

#[test]
fn a_future_outside_a_runtime_fails_and_gives_back_its_buffer() {
    let worker = context("self").worker().single().unwrap();
    let receive = pin!(worker.recv_into(1, vec![1]).post());
    let Poll::Ready(Err(error)) = receive.poll(&mut std::task::Context::from_waker(Waker::noop()))
    else {
        panic!("it should fail");
    };
    assert_eq!((error.kind(), error.into_buffer()), (ErrorKind::Unsupported, Some(vec![1])));
}
