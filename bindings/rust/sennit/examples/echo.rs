//! A Tokio server that echoes each client's stream, and three clients of it.

use std::io;

use sennit::{Endpoint, Listener, Shared, Worker};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::main]
async fn main() -> io::Result<()> {
    let listener = Worker::shared()?.listen("127.0.0.1", 0)?;
    let port = listener.port();
    tokio::spawn(serve(listener));

    let worker = Worker::shared()?;
    for client in 1..=3 {
        let mut stream = worker.dial("127.0.0.1", port)?.stream();
        stream.write_all(format!("hello from client {client}").as_bytes()).await?;
        stream.shutdown().await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        println!("{reply}");
    }
    Ok(())
}

async fn serve(listener: Listener<Shared>) -> io::Result<()> {
    loop {
        tokio::spawn(echo(listener.request().await?.accept()?));
    }
}

async fn echo(client: Endpoint<Shared>) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(client.stream());
    tokio::io::copy(&mut reader, &mut writer).await?;
    writer.shutdown().await
}
