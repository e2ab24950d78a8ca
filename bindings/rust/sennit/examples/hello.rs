//! Two threads, each with a worker, exchange a tagged message.

fn main() -> sennit::Result<()> {
    let worker = sennit::Worker::new()?;
    let address = worker.address()?;
    let client = std::thread::spawn(move || -> sennit::Result<()> {
        let worker = sennit::Worker::new()?;
        // Dropping an endpoint closes it, so this one is kept until the reply has come.
        let server = worker.connect(&address)?;
        server.send(7, "hello").wait()?;
        println!("{}", String::from_utf8_lossy(worker.recv(8).wait()?.data()));
        Ok(())
    });

    let message = worker.recv(7).wait()?;
    message.source()?.send(8, message.data().to_ascii_uppercase()).wait()?;
    client.join().expect("the client panicked")
}
