//! What a server and its clients expect of a Rust library.

use std::io;
use std::net::TcpListener;

use sennit::{ErrorKind, Filter, Mode};
use tokio::time::timeout;
use tokio_stream::StreamExt;

use crate::asynchronous::runtime;
use crate::support::*;

#[test]
fn inboxes_and_listeners_are_streams() {
    async fn test<M: Mode>(Pair { worker, peer, from_peer, to_peer: _open }: Pair<M>) {
        let mut arrivals = worker.inbox(3).unwrap().into_stream();
        for number in 0..3 {
            assert!(timeout(MOMENT / 10, arrivals.next()).await.is_err());
            from_peer.send_active(3, &[number], "").detach().unwrap();
            assert_eq!(arrivals.next().await.unwrap().unwrap().header(), [number]);
        }
        let listener = worker.listen("127.0.0.1", 0).unwrap();
        let clients = [(); 2].map(|()| peer.dial("127.0.0.1", listener.port()).unwrap());
        let accepted = listener.into_stream().take(2).map(|request| request?.accept());
        let _accepted: Vec<_> = accepted.collect::<sennit::Result<_>>().await.unwrap();
        for client in clients {
            client.send(1, "").detach().unwrap();
            worker.recv(1).await.unwrap();
        }
    }
    on_each_transport(|context| {
        runtime().block_on(test(pair(context)));
        runtime().block_on(test(shared_pair(context)));
    });
}

#[test]
fn a_receive_on_an_endpoint_takes_only_its_messages() {
    on_each_transport(|context| {
        let pair = pair(context);
        let other = context.worker().threaded().unwrap();
        let to_worker = other.connect(&pair.worker.address().unwrap()).unwrap();
        to_worker.send(7, "other").detach().unwrap();
        until(|| pair.worker.probe(7).unwrap().is_some());
        pair.from_peer.send(7, "one").wait().unwrap();
        pair.from_peer.send(8, "two").wait().unwrap();
        assert_eq!(pair.to_peer.recv(7).wait().unwrap().data(), b"one");
        assert_eq!(pair.to_peer.recv_into(Filter::ANY, vec![0; 3]).wait().unwrap().0, b"two");
        let waiting = pair.to_peer.recv(7).post();
        pair.from_peer.abort().unwrap();
        assert_eq!(waiting.wait().unwrap_err().kind(), ErrorKind::PeerLost);
        assert_eq!(pair.worker.recv(7).wait().unwrap().data(), b"other");
    });
}

#[test]
fn a_port_where_nothing_listens_is_a_refused_connection() {
    on_each_transport(|context| {
        let worker = context.worker().single().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let endpoint = worker.dial("127.0.0.1", port).unwrap();
        let errors = [
            endpoint.check().wait().unwrap_err(),
            endpoint.send(7, "late").wait().unwrap_err().into(),
            endpoint.recv(7).wait().unwrap_err(),
            endpoint.fence().unwrap_err(),
            endpoint.info().unwrap().error.unwrap(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Unreachable);
            assert_eq!(io::Error::from(error).kind(), io::ErrorKind::ConnectionRefused);
        }
    });
}
