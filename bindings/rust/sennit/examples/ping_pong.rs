//! Two processes bounce a tagged message. The program starts its own peer.

use std::error::Error;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use sennit::Worker;

const ROUNDS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).is_some_and(|role| role == "peer") { peer() } else { origin() }
}

fn origin() -> Result<(), Box<dyn Error>> {
    let worker = Worker::new()?;
    // An address is a secret, so it goes through a pipe and not the command line.
    let mut peer =
        Command::new(std::env::current_exe()?).arg("peer").stdin(Stdio::piped()).spawn()?;
    peer.stdin.take().ok_or("no pipe")?.write_all(&worker.address()?)?;

    let endpoint = worker.recv(0).wait_timeout(PATIENCE)?.source()?;
    for round in 1..=ROUNDS {
        let ping = endpoint.send(round, format!("ping {round}")).wait()?;
        let pong = worker.recv(round).wait_timeout(PATIENCE)?;
        assert_eq!(pong.data(), ping.as_bytes());
    }
    endpoint.close().wait()?;
    assert!(peer.wait()?.success());
    println!("{ROUNDS} round trips over {}", endpoint.info()?.transport);
    Ok(())
}

fn peer() -> Result<(), Box<dyn Error>> {
    let mut address = Vec::new();
    std::io::stdin().read_to_end(&mut address)?;
    let worker = Worker::new()?;
    let endpoint = worker.connect(&address)?;
    endpoint.send(0, "hello").wait()?;

    // A receive that names its source fails when that closes or dies.
    let from_origin = sennit::Filter::ANY.source(endpoint.id());
    loop {
        match worker.recv(from_origin).wait() {
            Ok(ping) => endpoint.send(ping.envelope().tag, ping.into_payload()).wait()?,
            Err(error) if error.kind() == sennit::ErrorKind::Closed => return Ok(()),
            Err(error) => return Err(error.into()),
        };
    }
}
