use sennit::{ErrorKind, Level};

use crate::support::*;

#[test]
fn a_loan_arrives_as_a_tagged_or_an_active_message() {
    on_each_transport(|context| {
        let Pair { worker, from_peer, .. } = &pair(context);
        let inbox = worker.inbox(4).unwrap();
        let mut loan = from_peer.loan(LARGE).unwrap();
        loan.copy_from_slice(&pattern(LARGE));
        loan.truncate(LARGE - 1);
        loan.send(7).immediate(9).detach().unwrap();
        let mut loan = from_peer.loan(2).unwrap();
        loan.copy_from_slice(b"hi");
        loan.send_active(4, b"header").level(Level::Delivered).detach().unwrap();

        let tagged = worker.recv(7).wait().unwrap();
        assert!(tagged.data() == pattern(LARGE - 1) && tagged.envelope().immediate == Some(9));
        let active = inbox.recv().wait().unwrap();
        assert_eq!((active.header(), active.data()), (&b"header"[..], Some(&b"hi"[..])));
    });
}

#[test]
fn dropping_a_loan_gives_it_back_and_one_outlives_its_endpoint() {
    on_each_transport(|context| {
        let pair = pair(context);
        let first = pair.to_peer.loan(1 << 30).unwrap();
        assert_eq!(pair.to_peer.loan(1).unwrap_err().kind(), ErrorKind::NoResource);
        drop(first);
        pair.worker.progress().unwrap();
        let mut loan = pair.to_peer.loan(100).unwrap();
        pair.to_peer.abort().unwrap();
        loan.fill(1);
        assert_eq!(loan.send(7).wait().unwrap_err().kind(), ErrorKind::Aborted);
    });
}
