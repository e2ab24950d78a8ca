use std::process::Command;

use sennit::{Context, ContextBuilder, ErrorKind};

use crate::support::*;

fn builder() -> ContextBuilder {
    Context::builder().ignore_environment().setting("interfaces", "lo").setting("transports", "tcp")
}

/// A private key, and a certificate that it has signed for itself.
fn self_signed(name: &str) -> String {
    let arguments = "req -x509 -newkey ed25519 -nodes -keyout - -days 1 -subj";
    let made =
        Command::new("openssl").args(arguments.split(' ')).arg(format!("/CN={name}")).output();
    String::from_utf8(made.unwrap().stdout).unwrap()
}

#[test]
fn a_key_encrypts_and_keeps_others_out() {
    limited("key", || {
        let pair = pair(&builder().key([7; 32]).build().unwrap());
        assert!(pair.to_peer.info().unwrap().encrypted);

        let stranger = builder().key([8; 32]).build().unwrap().worker().single().unwrap();
        let endpoint = stranger.connect(&pair.peer.address().unwrap()).unwrap();
        let error = endpoint.check().wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Authentication);
        assert!(error.to_string().contains("another cluster key"), "{error}");
    });
}

#[test]
fn a_key_is_never_shown_and_never_empty() {
    assert!(!format!("{:?}", builder().key([123; 32])).contains("123"));
    assert_eq!(builder().key([]).build().unwrap_err().kind(), ErrorKind::BadSetting);
}

#[test]
fn each_side_reads_the_name_in_the_others_certificate() {
    limited("certificates", || {
        let (own, theirs) = (self_signed("localhost"), self_signed("alice"));
        let server = builder().certificate_pem(&own, &own).ca_pem(&theirs);
        let server = server.setting("tls_client_auth", "on").build().unwrap();
        let client = builder().certificate_pem(&theirs, &theirs).ca_pem(&own).build().unwrap();
        let (server, client) = (server.worker().single(), client.worker().threaded());
        let listener = server.unwrap().listen("localhost", 0).unwrap();
        let to_server = client.unwrap().dial("localhost", listener.port()).unwrap();

        let request = listener.request().wait().unwrap();
        assert_eq!(request.verified_name().unwrap(), "alice");
        let to_client = request.accept().unwrap();
        to_client.check().level(sennit::Level::Delivered).wait().unwrap();
        assert_eq!(to_server.info().unwrap().verified_name, "localhost");
    });
}
