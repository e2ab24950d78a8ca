//! The blocking API's one-way latency for 8 bytes over shared memory, measured as `sennit-perf
//! tag-lat` does: two pinned processes, heap buffers, receives from any source, and a tenth of the
//! rounds to warm up.
//!
//! Usage: latency [ROUNDS [CPU CPU]]. It prints one JSON object.

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, mem};

use sennit::{Context, Worker};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TAG: u64 = 1;

fn main() -> Result<()> {
    // `cargo bench` passes --bench.
    let arguments: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    let number = |index: usize, default| arguments.get(index).map_or(Ok(default), |it| it.parse());
    let worker = || Context::builder().setting("transports", "shm").build()?.worker().single();
    if arguments.first().is_some_and(|role| role == "peer") {
        pin(number(2, 1)?)?;
        return peer(&worker()?, number(1, 0)?);
    }
    let (rounds, cpu, peer_cpu) = (number(0, 1_000_000)?, number(1, 0)?, number(2, 1)?);
    if rounds == 0 {
        return Err("ROUNDS must be at least 1".into());
    }
    pin(cpu)?;
    origin(&worker()?, rounds, peer_cpu)
}

fn origin(worker: &Worker, rounds: usize, peer_cpu: usize) -> Result<()> {
    let warm_up = rounds / 10;
    let mut peer = Command::new(env::current_exe()?)
        .args(["peer", &(warm_up + rounds).to_string(), &peer_cpu.to_string()])
        .stdin(Stdio::piped())
        .spawn()?;
    peer.stdin.take().ok_or("no pipe")?.write_all(&worker.address()?)?;
    let endpoint = worker.recv(0).wait_timeout(std::time::Duration::from_secs(10))?.source()?;

    let (mut buffer, mut start) = (vec![0; 8], Instant::now());
    for round in 0..warm_up + rounds {
        if round == warm_up {
            start = Instant::now();
        }
        buffer = endpoint.send(TAG, buffer).wait()?;
        (buffer, _) = worker.recv_into(TAG, buffer).wait()?;
    }
    let latency_us = start.elapsed().as_secs_f64() * 1e6 / (2 * rounds) as f64;

    if !peer.wait()?.success() {
        return Err("the peer failed".into());
    }
    let transport = endpoint.info()?.transport;
    println!(r#"{{"transport": "{transport}", "latency_us": {latency_us:.4}}}"#);
    Ok(())
}

fn peer(worker: &Worker, rounds: usize) -> Result<()> {
    // A receive from any source would wait forever if the origin died.
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    let mut address = Vec::new();
    io::stdin().read_to_end(&mut address)?;
    let endpoint = worker.connect(&address)?;
    endpoint.send(0, "").wait()?;

    let mut buffer = vec![0; 8];
    for _ in 0..rounds {
        (buffer, _) = worker.recv_into(TAG, buffer).wait()?;
        buffer = endpoint.send(TAG, buffer).wait()?;
    }
    Ok(())
}

fn pin(cpu: usize) -> Result<()> {
    if cpu >= libc::CPU_SETSIZE as usize {
        return Err(format!("there is no CPU {cpu}").into());
    }
    // SAFETY: all zeros is the empty set, and `cpu` is within it.
    let status = unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if status != 0 {
        return Err(format!("cannot run on CPU {cpu}: {}", io::Error::last_os_error()).into());
    }
    Ok(())
}
