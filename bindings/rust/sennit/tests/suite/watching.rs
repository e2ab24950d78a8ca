use std::time::Duration;

use sennit::{ErrorKind, Level, UnfinishedKind, WaitsFor};

use crate::support::*;

#[test]
fn the_list_and_the_timeouts_tell_what_waits() {
    on_each_transport(|context| {
        let Pair { worker, to_peer, peer, from_peer } = &pair(context);
        for tag in [7, 8] {
            to_peer.send(tag, "abc").level(Level::Delivered).wait().unwrap();
        }
        let waiting = peer.pending().unwrap();
        assert_eq!(
            waiting.iter().map(|it| (it.tag, it.size)).collect::<Vec<_>>(),
            [(7, 3), (8, 3)]
        );
        assert_eq!(
            (waiting[0].kind, waiting[0].endpoint),
            (UnfinishedKind::Message, Some(from_peer.id()))
        );
        let error = peer.recv(1).wait_timeout(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("2 messages wait with other tags"), "{error}");
        assert_eq!(
            peer.stats().unwrap().errors_by_kind().collect::<Vec<_>>(),
            [(ErrorKind::Cancelled, 1)]
        );

        let call = to_peer.call(3, "").post();
        let error = call.wait_done(MOMENT).unwrap_err();
        assert!(error.to_string().contains("serves no id 3"), "{error}");
        let own = worker.pending().unwrap();
        assert_eq!(
            (own.len(), own[0].kind, own[0].waits_for),
            (1, UnfinishedKind::Call, WaitsFor::Reply)
        );
        until(|| peer.pending().unwrap().len() == 3);
        let error = peer.inbox(4).unwrap().recv().wait_timeout(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("a call with id 3"), "{error}");
    });
}

#[test]
fn a_dialled_endpoint_has_the_listeners_address() {
    let Pair { worker, peer, .. } = &pair(&context("tcp"));
    let listener = peer.listen("127.0.0.1", 0).unwrap();
    let dialled = worker.dial("127.0.0.1", listener.port()).unwrap();
    until(|| worker.progress().is_ok() && dialled.info().unwrap().peer_address.is_some());
    let address = dialled.info().unwrap().peer_address.unwrap();
    assert_eq!(address.to_string(), format!("127.0.0.1:{}", listener.port()));
}

#[cfg(feature = "log")]
#[test]
fn the_log_reaches_the_logger_by_the_end_of_its_context() {
    use std::sync::Mutex;

    struct Keeper(Mutex<Vec<String>>);

    impl log::Log for Keeper {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }

        fn log(&self, record: &log::Record) {
            let line = format!("{} {} {}", record.level(), record.target(), record.args());
            self.0.lock().unwrap().push(line);
        }

        fn flush(&self) {}
    }

    static KEEPER: Keeper = Keeper(Mutex::new(Vec::new()));
    log::set_logger(&KEEPER).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let context = context("shm");
    let named = context.worker().name("logged").threaded().unwrap();
    drop((Pair::join(context.worker().single().unwrap(), named), context));
    log::set_max_level(log::LevelFilter::Off);
    assert!(KEEPER.0.lock().unwrap().contains(&"INFO sennit Connected to logged on shm.".into()));
}
