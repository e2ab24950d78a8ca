import multiprocessing

import sennit


def client(address: bytes) -> None:
    with sennit.Worker() as worker:
        endpoint = worker.connect(address)
        endpoint.send(b"hello", tag=7)
        reply = worker.recv(tag=8, timeout=5)
        print(f"{bytes(reply.data).decode()} over {endpoint.transport}")


if __name__ == "__main__":
    with sennit.Worker() as worker:
        process = multiprocessing.Process(target=client, args=(worker.address,))
        process.start()
        message = worker.recv(tag=7, timeout=5)
        message.endpoint.send(bytes(message.data).upper(), tag=8)
        message.endpoint.wait_ended(timeout=5)
    process.join()
