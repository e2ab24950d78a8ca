//! The ways in which a sending process can end. Each test runs again in a child, as the sender.

use std::io::{self, Read, Write};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, mem, thread};

use sennit::{Context, Endpoint, Level, Worker};

use crate::support::*;

/// In the child, this names the transport.
const SENDER: &str = "SENDER_ON_TRANSPORT";
const PATIENCE: Duration = Duration::from_secs(20);
/// The receiver makes no call for this long, while the sender ends.
const BUSY: Duration = Duration::from_millis(400);
/// Together more than the receiver's socket takes, and less than the sender's.
const SMALL: usize = 2000;
const COUNT: usize = 7;

fn worker(transport: &str, settings: &[(&str, &str)]) -> Worker {
    let mut builder = Context::builder().ignore_environment();
    for (name, value) in [("interfaces", "lo"), ("transports", transport)].iter().chain(settings) {
        builder = builder.setting(name, value);
    }
    builder.build().unwrap().worker().single().unwrap()
}

fn is_child() -> bool {
    env::var(SENDER).is_ok()
}

/// In the child: connects to the parent, and runs `send`.
fn sender(settings: &[(&str, &str)], send: fn(Worker, Endpoint)) {
    let (worker, mut address) = (worker(&env::var(SENDER).unwrap(), settings), Vec::new());
    io::stdin().read_to_end(&mut address).unwrap();
    let endpoint = worker.connect(&address).unwrap();
    endpoint.send(0, "").level(Level::Matched).wait().unwrap();
    send(worker, endpoint);
}

/// Starts the child of the running test, and returns once that has connected.
fn start_sender(transport: &str) -> (Worker, Child) {
    let receiver = worker(transport, &[("tcp_buffer_size", "4k")]);
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env(SENDER, transport).stdout(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&receiver.address().unwrap()).unwrap();
    receiver.recv(0).wait_timeout(PATIENCE).unwrap();
    receiver.progress().unwrap();
    (receiver, child)
}

/// Checks that the messages all come to a receiver that is busy at first. Returns the child's end.
fn receive(transport: &str, count: usize, size: usize) -> (bool, String) {
    let (receiver, child) = start_sender(transport);
    let to_sender = receiver.recv(2).wait_timeout(PATIENCE).unwrap().source().unwrap();
    thread::sleep(BUSY);
    // A socket that has been closed answers this with a reset, and drops what it had not sent.
    let _ = to_sender.inject(3, b"");
    for _ in 0..count {
        assert!(receiver.recv(1).wait_timeout(PATIENCE).unwrap().data() == pattern(size));
    }
    outcome(child)
}

/// Whether it succeeded, and what it wrote to standard error.
fn outcome(child: Child) -> (bool, String) {
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

/// Tells the receiver to become busy.
fn begin(endpoint: &Endpoint) {
    endpoint.send(2, "").wait().unwrap();
    thread::sleep(BUSY / 4);
}

fn send_small(endpoint: &Endpoint) {
    begin(endpoint);
    for _ in 0..COUNT {
        endpoint.send(1, pattern(SMALL)).wait().unwrap();
    }
}

#[test]
fn a_dropped_worker_finishes_its_detached_sends() {
    if is_child() {
        return sender(&[], |_worker, endpoint| {
            begin(&endpoint);
            (0..3).for_each(|_| endpoint.send(1, pattern(LARGE)).detach().unwrap());
        });
    }
    for transport in ["shm", "tcp"] {
        assert_eq!(receive(transport, 3, LARGE), (true, String::new()));
    }
}

#[test]
fn a_panic_loses_no_send_that_succeeded() {
    if is_child() {
        return sender(&[], |_worker, endpoint| {
            send_small(&endpoint);
            std::panic::resume_unwind(Box::new(()));
        });
    }
    let (succeeded, errors) = receive("tcp", COUNT, SMALL);
    assert!(!succeeded && !errors.contains("sennit: "), "{errors}");
}

#[test]
fn an_exit_loses_no_send_that_succeeded() {
    if is_child() {
        return sender(&[], |_worker, endpoint| {
            send_small(&endpoint);
            process::exit(0);
        });
    }
    for transport in ["shm", "tcp"] {
        assert_eq!(receive(transport, COUNT, SMALL), (true, String::new()));
    }
}

#[test]
fn a_worker_that_outlives_main_loses_no_send_that_succeeded() {
    if is_child() {
        return sender(&[], |worker, endpoint| {
            send_small(&endpoint);
            mem::forget((worker, endpoint));
        });
    }
    assert_eq!(receive("tcp", COUNT, SMALL), (true, String::new()));
}

fn assert_one_warning() {
    for transport in ["shm", "tcp"] {
        let (_receiver, child) = start_sender(transport);
        let (succeeded, errors) = outcome(child);
        let amount = format!("1 unfinished operation of {LARGE} bytes");
        assert!(
            succeeded && errors.starts_with("sennit: ") && errors.contains(&amount),
            "{errors}"
        );
        assert_eq!(errors.lines().count(), 1, "{errors}");
    }
}

#[test]
fn a_drop_that_gives_up_says_how_much() {
    if is_child() {
        return sender(&[("close_timeout", "200 ms")], |_worker, endpoint| {
            endpoint.send(1, pattern(LARGE)).detach().unwrap();
        });
    }
    assert_one_warning();
}

#[test]
fn an_unwatched_close_that_gives_up_says_how_much() {
    if is_child() {
        return sender(&[], |worker, endpoint| {
            let send = endpoint.send(1, pattern(LARGE)).post();
            worker.close_within(MOMENT).detach().unwrap();
            send.wait().unwrap_err();
        });
    }
    assert_one_warning();
}

/// How many of this process's sockets listen on a TCP port.
fn open_ports() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let own: Vec<_> = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok()).collect();
    let read = |name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default();
    let is_own_listener = |line: &&str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]).into())
    };
    (read("tcp") + &read("tcp6")).lines().filter(is_own_listener).count()
}

#[test]
fn no_port_is_open_until_the_address_is_asked_for() {
    if is_child() {
        return sender(&[], |worker, _endpoint| {
            worker.info().unwrap();
            assert_eq!(open_ports(), 0);
            worker.address().unwrap();
            assert_ne!(open_ports(), 0);
        });
    }
    let (_receiver, child) = start_sender("tcp");
    assert_eq!(outcome(child), (true, String::new()));
}
