use std::io::{self, Read, Write};
use std::thread;

use sennit::ErrorKind;

use crate::support::*;

#[test]
fn a_stream_carries_bytes_to_their_end() {
    on_each_transport(|context| {
        let Pair { to_peer, from_peer, .. } = pair(context);
        let writer = thread::spawn(move || {
            let mut stream = from_peer.stream();
            stream.write_all(&pattern(LARGE + 5)).unwrap();
            stream.end().unwrap();
            assert_eq!(stream.write(b"more").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
            stream
        });
        let (mut stream, mut all) = (to_peer.stream(), vec![0; 3]);
        stream.read_exact(&mut all).unwrap();
        stream.read_to_end(&mut all).unwrap();
        assert!(all == pattern(LARGE + 5));
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        writer.join().unwrap();
    });
}

#[test]
fn a_lost_peer_is_not_the_end_of_a_stream() {
    on_each_transport(|context| {
        let Pair { to_peer, peer, from_peer, .. } = pair(context);
        peer.abort().unwrap();
        drop((peer, from_peer));
        let error = to_peer.stream().read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_receive_that_cannot_fill_says_what_it_got() {
    on_each_transport(|context| {
        let Pair { to_peer, from_peer, .. } = pair(context);
        let receives = [4, 4].map(|size| to_peer.stream_recv(vec![0; size]).fill().post());
        from_peer.stream_send("abc").wait().unwrap();
        from_peer.stream_send("def").end().wait().unwrap();
        let [full, short] = receives.map(|receive| receive.wait());
        assert_eq!(full.unwrap(), (b"abcd".to_vec(), 4));
        let error = short.unwrap_err();
        assert_eq!((error.kind(), error.envelope().unwrap().size), (ErrorKind::Closed, 2));
        assert_eq!(error.into_buffer().unwrap(), b"ef\0\0");
    });
}

#[test]
fn a_stream_takes_no_more_than_is_read() {
    on_each_transport(|context| {
        let Pair { to_peer, from_peer, .. } = &pair(context);
        from_peer.stream_send("headbody").end().wait().unwrap();
        let mut head = [0; 4];
        to_peer.stream().read_exact(&mut head).unwrap();
        let (body, _) = to_peer.stream_recv(vec![0; 4]).fill().wait().unwrap();
        assert_eq!((&head, &body[..]), (b"head", &b"body"[..]));
    });
}

#[test]
fn a_dropped_stream_leaves_what_a_cancelled_read_got() {
    on_each_transport(|context| {
        let (pair, mut room) = (pair(context), [0; 64]);
        let mut stream = pair.to_peer.stream();
        crate::asynchronous::runtime().block_on(async {
            let read = tokio::io::AsyncReadExt::read(&mut stream, &mut room);
            assert!(tokio::time::timeout(MOMENT, read).await.is_err());
        });
        pair.from_peer.stream_send("early ").wait().unwrap();
        pair.sync();
        drop(stream);
        pair.from_peer.stream_send("late").end().wait().unwrap();
        assert_eq!(io::read_to_string(pair.to_peer.stream()).unwrap(), "early late");
    });
}
