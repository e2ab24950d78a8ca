//! The Tokio half of `./dev bench service`: an echo server and its clients, on Sennit or on sockets.
//!
//! - `serve KIND TRANSPORT SIZE` prints its place, and serves until it is killed.
//! - `call KIND TRANSPORT SIZE PLACE CLIENTS SECONDS` prints the requests per second.
//! - `where` prints the program's own path.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, process};

use bytes::Bytes;
use sennit::{Context, Message, Shared, Worker};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;

const ECHO: u16 = 1;

#[tokio::main]
async fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    // The main thread is none of the runtime's, so each wake of its task would cross threads.
    tokio::spawn(run(arguments)).await?
}

async fn run(arguments: Vec<String>) -> io::Result<()> {
    let number = |text: &str| text.parse::<f64>().map_err(io::Error::other);
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", "sennit", transport, _] => serve_calls(worker(transport)?).await,
        ["serve", "sockets", "shm", size] => serve_unix(number(size)? as usize).await,
        ["serve", "sockets", "tcp", size] => serve_tcp(number(size)? as usize).await,
        ["call", kind, transport, size, place, clients, seconds] => {
            let request = Bytes::from(vec![7; number(size)? as usize]);
            let time = Duration::from_secs_f64(number(seconds)?);
            let tasks = start(kind, transport, place, number(clients)? as usize, request, time);
            let count: u64 = tasks.await?.join_all().await.into_iter().sum::<io::Result<_>>()?;
            println!("{}", count as f64 / time.as_secs_f64());
            Ok(())
        }
        ["where"] => env::current_exe().map(|path| println!("{}", path.display())),
        _ => Err(io::Error::other("run this through ./dev bench service")),
    }
}

fn worker(transport: &str) -> sennit::Result<Worker<Shared>> {
    Context::builder().setting("transports", transport).build()?.worker().shared()
}

async fn serve_calls(worker: Worker<Shared>) -> io::Result<()> {
    let (listener, inbox) = (worker.listen("127.0.0.1", 0)?, worker.whole_inbox(ECHO)?);
    println!("{}", listener.port());
    let _client = listener.request().await?.accept()?;
    loop {
        let call = Arc::new(inbox.recv().await?);
        call.reply(Bytes::from_owner(Echo(call.clone())))?;
    }
}

/// A request's own bytes as its reply, since the sockets' server makes no copy either.
struct Echo(Arc<Message<Shared>>);

impl AsRef<[u8]> for Echo {
    fn as_ref(&self) -> &[u8] {
        self.0.data()
    }
}

async fn serve_unix(size: usize) -> io::Result<()> {
    let name = format!("sennit-benchmark-{}", process::id());
    let listener = UnixListener::bind(format!("\0{name}"))?;
    println!("{name}");
    loop {
        tokio::spawn(echo(listener.accept().await?.0, size));
    }
}

async fn serve_tcp(size: usize) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());
    loop {
        let socket = listener.accept().await?.0;
        socket.set_nodelay(true)?;
        tokio::spawn(echo(socket, size));
    }
}

async fn echo(mut socket: impl AsyncRead + AsyncWrite + Unpin, size: usize) -> io::Result<()> {
    let mut request = vec![0; size];
    loop {
        socket.read_exact(&mut request).await?;
        socket.write_all(&request).await?;
    }
}

/// Sennit's clients share one endpoint. With sockets each has its own connection.
async fn start(
    kind: &str,
    transport: &str,
    place: &str,
    clients: usize,
    request: Bytes,
    time: Duration,
) -> io::Result<JoinSet<io::Result<u64>>> {
    let mut tasks = JoinSet::new();
    let port = || place.parse::<u16>().map_err(io::Error::other);
    let endpoint = match kind {
        "sennit" => Some(worker(transport)?.dial("127.0.0.1", port()?)?),
        _ => None,
    };
    let window = Window::new(time);
    for _ in 0..clients {
        let request = request.clone();
        if let Some(endpoint) = endpoint.clone() {
            tasks.spawn(async move {
                let mut window = window;
                while window.goes_on() {
                    assert_eq!(endpoint.call(ECHO, request.clone()).await?.data(), request);
                }
                Ok(window.count)
            });
        } else if transport == "shm" {
            tasks.spawn(ask(UnixStream::connect(format!("\0{place}")).await?, request, window));
        } else {
            let socket = TcpStream::connect(("127.0.0.1", port()?)).await?;
            socket.set_nodelay(true)?;
            tasks.spawn(ask(socket, request, window));
        }
    }
    Ok(tasks)
}

async fn ask(
    mut socket: impl AsyncRead + AsyncWrite + Unpin,
    request: Bytes,
    mut window: Window,
) -> io::Result<u64> {
    let mut reply = vec![0; request.len()];
    while window.goes_on() {
        socket.write_all(&request).await?;
        socket.read_exact(&mut reply).await?;
        assert_eq!(reply, request);
    }
    Ok(window.count)
}

/// Counts the requests that begin after a warm-up and before the end.
#[derive(Clone, Copy)]
struct Window {
    start: Instant,
    end: Instant,
    count: u64,
}

impl Window {
    fn new(time: Duration) -> Self {
        let start = Instant::now() + time / 4;
        Self { start, end: start + time, count: 0 }
    }

    fn goes_on(&mut self) -> bool {
        let now = Instant::now();
        self.count += u64::from((self.start..self.end).contains(&now));
        now < self.end
    }
}
