"""The Python peer. test_cross.py describes what it does."""

import sys
from pathlib import Path

import sennit

TAG_KEY, TAG_PAYLOAD, TAG_DONE = 1, 2, 3
ACTIVE_ID = 4

folder = Path(sys.argv[1])
payload = (folder / "payload").read_bytes()

with sennit.Worker() as worker:
    inbox = worker.inbox(ACTIVE_ID)
    region = worker.allocate(len(payload))
    print(worker.address.hex(), flush=True)
    peer = worker.connect(bytes.fromhex(input()))

    sends = [
        peer.isend(region.pack_key("w"), tag=TAG_KEY),
        peer.isend(payload, tag=TAG_PAYLOAD, immediate=len(payload)),
        peer.isend_active(payload, ACTIVE_ID, header=b"python"),
    ]
    key = peer.unpack_key(worker.recv(tag=TAG_KEY).data)
    tagged, active = worker.recv(tag=TAG_PAYLOAD), inbox.recv()
    key.put(payload)
    for send in sends:
        send.wait()
    peer.send(b"", tag=TAG_DONE)
    worker.recv(tag=TAG_DONE)

    (folder / "transport").write_text(peer.transport)
    (folder / "immediate").write_text(str(tagged.immediate))
    (folder / "tagged").write_bytes(tagged.data)
    (folder / "header").write_bytes(active.header)
    (folder / "active").write_bytes(active.data)
    (folder / "put").write_bytes(region.data)
