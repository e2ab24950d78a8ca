use std::sync::mpsc;

use sennit::{
    Context, EndpointOptions, EndpointState, ErrorKind, Event, Filter, LogLevel, Origin, Worker,
};

use crate::support::*;

#[test]
fn the_context_describes_itself() {
    let context = context("tcp");
    let setting = |name: &str| context.settings().unwrap().into_iter().find(|it| it.name == name);
    let transports = setting("transports").unwrap();
    assert_eq!((&*transports.value, transports.origin), ("tcp", Origin::Options));
    assert_eq!(setting("max_eager").unwrap().origin, Origin::Default);
    let tcp = context.transports().unwrap().into_iter().find(|it| it.name == "tcp").unwrap();
    assert_eq!((tcp.why_unavailable, tcp.maps_regions), (None, false));
    let used: Vec<_> = context.devices().unwrap().into_iter().filter(|it| it.in_use).collect();
    assert!(!used.is_empty() && used.iter().all(|device| device.name == "lo"));
    assert_eq!(context.warnings().unwrap(), [""; 0]);
    assert!(sennit::library().unwrap().version >= (0, 1, 0));
}

#[test]
fn bad_input_is_an_error_that_names_it() {
    let error = Context::builder().setting("transport", "tcp").build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadSetting);
    assert!(error.to_string().contains("transport"), "{error}");
    let error = Context::builder().setting("transports", "t\0").build().unwrap_err();
    assert_eq!(error.to_string(), "a setting's value contains a zero byte");

    let context = context("tcp");
    assert_eq!(context.worker().alignment(3).single().unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(
        context.worker().alignment(1 << 32).single().unwrap_err().kind(),
        ErrorKind::Invalid
    );
    let worker = context.worker().single().unwrap();
    assert_eq!(worker.connect(b"nonsense").unwrap_err().kind(), ErrorKind::BadAddress);
    assert_eq!(worker.dial("local\0host", 1).unwrap_err().kind(), ErrorKind::Invalid);
    assert!(worker.events().unwrap_err().to_string().contains("report_events"));
    assert!(Worker::<sennit::Single>::wait_any(&[], MOMENT).is_err());
}

#[test]
fn the_log_outlives_the_callers_context() {
    limited("log", || {
        let (sender, lines) = mpsc::sync_channel(100);
        let builder = Context::builder().setting("interfaces", "lo").setting("log_level", "debug");
        let context = builder.log(sender).build().unwrap();
        let workers = (context.worker().single().unwrap(), context.worker().single().unwrap());
        drop(context);
        lines.try_iter().for_each(drop);
        drop(Pair::join(workers.0, workers.1));
        let lines: Vec<_> = lines.iter().collect();
        assert!(lines.iter().any(|line| line.level >= LogLevel::Info && !line.text.is_empty()));
    });
}

#[test]
fn an_endpoint_describes_itself() {
    for transport in ["shm", "tcp"] {
        limited(transport, move || {
            let context = context(transport);
            let peer = context.worker().name("the peer").alignment(256).threaded().unwrap();
            let worker = context.worker().single().unwrap();
            let options = EndpointOptions::new().value(5);
            let endpoint = worker.connect_with(&peer.compact_address().unwrap(), options).unwrap();
            endpoint.check().wait().unwrap();
            let info = endpoint.info().unwrap();
            assert_eq!((info.state, info.value), (EndpointState::Open, 5));
            assert_eq!((&*info.transport, &*info.peer_name), (transport, "the peer"));
            assert_eq!(info.peer_identity, peer.info().unwrap().identity);
            assert!(endpoint.describe().unwrap().contains(transport));
            endpoint.send(1, "aligned").wait().unwrap();
            assert_eq!(peer.recv(1).wait().unwrap().data().as_ptr() as usize % 256, 0);
        });
    }
}

#[test]
fn a_listener_accepts_and_rejects_with_private_data() {
    limited("listener", || {
        let context = context("tcp");
        let (server, client) = (context.worker().threaded(), context.worker().threaded());
        let (server, client) = (server.unwrap(), client.unwrap());
        let listener = server.listen("127.0.0.1", 0).unwrap();
        let taken = server.listen(listener.host(), listener.port()).unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AddressInUse);
        let options = |data| EndpointOptions::new().private_data(data);
        let dial = || client.dial_with("127.0.0.1", listener.port(), options(b"knock")).unwrap();

        let (welcome, request) = (dial(), listener.request().wait().unwrap());
        assert_eq!(request.private_data(), b"knock");
        assert!(request.peer().starts_with("127.0.0.1:"));
        let accepted = request.accept_with(options(b"come in")).unwrap();
        accepted.send(1, "hello").wait().unwrap();
        assert_eq!(client.recv(1).wait().unwrap().envelope().source, welcome.id());
        assert_eq!(welcome.private_data().unwrap(), b"come in");

        let unwelcome = dial();
        listener.request().wait().unwrap().reject(b"go away").unwrap();
        assert_eq!(unwelcome.check().wait().unwrap_err().kind(), ErrorKind::Rejected);
        assert_eq!(unwelcome.private_data().unwrap(), b"go away");

        let ignored = dial();
        drop(listener.request().wait().unwrap());
        assert_eq!(ignored.check().wait().unwrap_err().kind(), ErrorKind::Rejected);
    });
}

#[test]
fn events_tell_of_a_peer_that_comes_and_goes() {
    on_each_transport(|context| {
        let worker = context.worker().report_events().single().unwrap();
        let events = worker.events().unwrap();
        let peer = context.worker().threaded().unwrap();
        let from_peer = peer.connect(&worker.address().unwrap()).unwrap();
        from_peer.send(1, "hello").detach().unwrap();
        let Event::Inbound(to_peer) = events.recv().wait().unwrap() else { panic!("not inbound") };
        to_peer.set_value(8).unwrap();
        worker.recv(1).wait().unwrap();
        let receive = worker.recv_into(Filter::ANY.source(to_peer.id()), vec![3]).post();

        from_peer.abort().unwrap();
        let Event::Down { endpoint, value, error, .. } = events.recv().wait().unwrap() else {
            panic!("not down")
        };
        assert_eq!((endpoint, value, error.kind()), (to_peer.id(), 8, ErrorKind::PeerLost));
        assert_eq!(to_peer.info().unwrap().error.unwrap().to_string(), error.to_string());
        assert_eq!(receive.wait().unwrap_err().into_buffer(), Some(vec![3]));

        drop(to_peer);
        until(|| worker.progress().is_ok() && worker.endpoint(endpoint).is_err());
    });
}

#[test]
fn waiting_on_several_workers_names_the_ready_one() {
    on_each_transport(|context| {
        let pairs = [pair(context), pair(context)];
        let workers = [&pairs[0].worker, &pairs[1].worker];
        let receive = workers[1].recv(1).post();
        assert_eq!(Worker::wait_any(&workers, MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
        pairs[1].from_peer.send(1, "").wait().unwrap();
        assert_eq!(Worker::wait_any(&workers, std::time::Duration::MAX).unwrap(), 1);
        assert!(receive.is_done());
    });
}

#[test]
fn a_result_that_came_with_another_is_not_slept_through() {
    limited("self", || {
        let worker = context("self").worker().single().unwrap();
        let endpoint = worker.connect(&worker.address().unwrap()).unwrap();
        let unseen = || {
            let receive = worker.recv(1).post();
            endpoint.send(1, "").wait().unwrap();
            worker.progress().unwrap();
            receive
        };
        let _first = unseen();
        assert!(!worker.arm().unwrap());
        until(|| worker.progress().is_ok() && worker.arm().unwrap());
        let _second = unseen();
        worker.wait(MOMENT).unwrap();
        assert_eq!(worker.wait(MOMENT).unwrap_err().kind(), ErrorKind::TimedOut);
    });
}
