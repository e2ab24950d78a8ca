"""One worker, by default with a context of its own.

Arguments and results are plain values, so the same methods serve when it lives in another process.
"""

import contextlib
import os

from . import abi, cuda, loop, memory
from .abi import COMPLETION_SIZE, Kind, Level, Mode, Op, Refused, Status, ffi, lib
from .ledger import Completion, Ledger, Operation

ALL_BITS = 2**64 - 1


def default_settings(transports=""):
    """TEST_SETTINGS, such as "rdma_devices=rxe0 rc/peer_timeout=2s", adds to every context.

    An item with a transport before its name is only for contexts that name that transport.
    """
    settings = {"interfaces": "lo"}
    for item in os.environ.get("TEST_SETTINGS", "").split():
        name, value = item.split("=")
        transport, _, name = name.rpartition("/")
        if not transport or transport in transports.split(","):
            settings[name] = value
    return settings


LOOPBACK_ONLY = default_settings()

_BATCH = 64


def create_context(settings, flags=lib.SENNIT_CONTEXT_NO_ENVIRONMENT, secrets=None, **fields):
    """`secrets` has bytes for the fields key, certificate_pem, private_key_pem and ca_pem."""
    fields |= {name: ffi.new("char[]", value) for name, value in (secrets or {}).items()}
    if "key" in (secrets or {}):
        fields["key_size"] = len(secrets["key"])
    strings = [[ffi.new("char[]", str(s).encode()) for s in item] for item in settings.items()]
    array = ffi.new("sennit_setting[]", strings)
    options = abi.struct(
        "context_options", flags=flags, settings=array, setting_count=len(array), **fields
    )
    return abi.create("context_create", options)


def _endpoint_options(private_data=b"", **fields):
    """Returns the options, and the memory that they point to."""
    private = ffi.new("char[]", private_data)
    if private_data:
        fields.update(private_data=private, private_size=len(private_data))
    return abi.struct("endpoint_options", **fields) if fields else None, private


class Worker:
    """`endpoint` is the default of every operation. Posting returns the operation's token."""

    call = staticmethod(abi.call)
    create = staticmethod(abi.create)
    query = staticmethod(abi.query)
    text = staticmethod(abi.text)
    blob = staticmethod(abi.blob)
    read = staticmethod(memory.read)
    write = staticmethod(memory.write)

    def __init__(
        self, options=None, log=False, context=None, reachable=True, secrets=None, **settings
    ):
        """`options` are fields of sennit_worker_options, and `log` collects lines in `lines`.

        Unless it is `reachable`, its address is not asked for. `secrets` are as for create_context.
        """
        self.lines = []
        self._log = ffi.callback("sennit_log_callback", self._keep_line) if log else ffi.NULL
        settings = default_settings(settings.get("transports", "")) | settings
        self.context = context or create_context(settings, log=self._log, secrets=secrets)
        fields = dict(options or {})
        if "name" in fields:
            fields["name"] = ffi.new("char[]", fields["name"].encode())
        worker_options = abi.struct("worker_options", **fields) if fields else None
        try:
            self.handle = abi.create("worker_create", self.context, worker_options)
        except Refused:
            if not context:
                abi.call("context_release", self.context)
            raise
        self.info = abi.query("worker_query", self.handle)
        self.queue = self.info.queue
        self.descriptor = self.info.descriptor
        self.address = None
        self.endpoint = None
        self.device = cuda.default_device()
        self.busy_turns = 0
        self.ledger = Ledger()
        self._records = ffi.new("sennit_completion[]", _BATCH)
        self._regions = []
        self._kept = []
        self._failures = []
        self._destroyed = False
        try:
            if reachable:
                self.address = abi.blob("worker_address", self.handle, lib.SENNIT_ADDRESS_FULL)
        except Refused:
            abi.call("worker_destroy", self.handle)
            if not context:
                abi.call("context_release", self.context)
            raise
        self.resume()

    def _keep_line(self, _argument, level, line):
        self.lines.append((level, ffi.string(line).decode(errors="replace")))

    # ---- Life and progress

    def run(self, function, *arguments, **keywords):
        """Calls function(worker, ...) in the worker's process."""
        return function(self, *arguments, **keywords)

    def progress(self):
        busy = abi.call("worker_progress", self.handle)
        self.busy_turns += busy
        return busy

    def pause(self):
        """From now on it progresses only while the script polls it or waits on it."""
        if self in loop.running:
            loop.running.remove(self)

    def resume(self):
        if self not in loop.running and self.info.mode != Mode.THREADED:
            loop.running.append(self)

    def destroy(self):
        self.pause()
        self._destroyed = True
        abi.call("worker_destroy", self.handle)
        self.ledger.close_all()

    def close(self):
        if not self._destroyed:
            try:
                self.poll()
            finally:
                abi.call("worker_abort", self.handle)
                self.destroy()
        owned = [("message", message) for message in self.ledger.messages]
        owned += [("region", region) for region in self._regions] + [("context", self.context)]
        for kind, handle in owned:
            # The test may have released it already.
            with contextlib.suppress(Refused):
                abi.call(f"{kind}_release", handle)
        self.ledger.audit()
        if self._failures:
            raise self._failures[0]

    def note_failure(self, _type, error, _traceback):
        """The `onerror` of a callback, whose exception would otherwise only be printed."""
        self._failures.append(error)

    def stats(self):
        return abi.query("worker_stats", self.handle)

    def unfinished(self):
        out = ffi.new("sennit_pending[]", abi.call("worker_pending", self.handle, None, 0, 0))
        count = abi.call("worker_pending", self.handle, out, ffi.sizeof("sennit_pending"), len(out))
        return [abi.fields_of(item) for item in out[0 : min(count, len(out))]]

    def diagnose(self, token=None):
        """For an operation that was posted with cancellable=True, or for the worker."""
        return abi.text("worker_diagnose", self.handle, self.operation_id(token) if token else 0)

    def explain(self, completion):
        return abi.text("worker_explain", self.handle, completion.status, completion.detail)

    def keep(self, value):
        """Keeps a Python object alive for as long as the worker."""
        self._kept.append(value)
        return value

    def alloc(self, content):
        return self.keep(memory.Buffer(content)).address

    def use_device(self, device):
        """From now on its buffers and registered regions lie on this GPU, or with None on none."""
        self.device = device

    def alloc_payload(self, content):
        """As alloc, but on the worker's GPU if it has one."""
        return self.keep(memory.make_buffer(content, self.device)).address

    # ---- Completions

    def poll(self, queue=None):
        """Empties a queue, and returns what it held."""
        found = []
        count = _BATCH
        while count == _BATCH:
            count = abi.call(
                "queue_poll", queue or self.queue, self._records, COMPLETION_SIZE, _BATCH
            )
            found += [self.ledger.record(self._records[index]) for index in range(count)]
        self.busy_turns += bool(found)
        return found

    def _poll_until(self, find, queue, what):
        for left in loop.countdown(what):
            if found := find():
                return found
            polled = self.poll(queue)
            if found := find():
                return found
            if not polled:
                loop.step(left, [self])

    def wait(self, token):
        operation = self.ledger.operations[token]
        what = f"the end of a {operation.kind.name}"
        return self._poll_until(lambda: self.ledger.ended.get(token), operation.queue, what)

    def done(self, token):
        """Waits for an operation that must succeed."""
        completion = self.wait(token)
        assert completion.status == Status.OK, f"{completion}: {self.explain(completion)}"
        return completion

    def all_done(self, tokens):
        return [self.done(token) for token in tokens]

    def status(self, token):
        return self.wait(token).status

    def statuses(self, tokens):
        return [self.status(token) for token in tokens]

    def pending(self, *tokens):
        """Those of the operations that have not ended."""
        for queue in {self.ledger.operations[token].queue for token in tokens}:
            self.poll(queue)
        return [token for token in tokens if token not in self.ledger.ended]

    def _take_event(self, kind):
        for index, event in enumerate(self.ledger.events):
            if event.kind == kind:
                return self.ledger.events.pop(index)
        return None

    def event(self, kind, queue=None):
        """Waits for the next event, or message of a multi-receive, of this kind."""
        return self._poll_until(lambda: self._take_event(kind), queue, kind.name)

    def events(self, kind, count, queue=None):
        return [self.event(kind, queue) for _ in range(count)]

    def events_left(self):
        self.poll()
        return self.ledger.events

    def content(self, token):
        """What lies in the buffers of an operation that reports only to a counter."""
        return self.ledger.operations[token].content()

    def buffer_of(self, token):
        return self.ledger.operations[token].buffers[0].address

    def operation_id(self, token):
        return self.ledger.operations[token].id[0]

    def cancel(self, token):
        """For an operation that was posted with cancellable=True."""
        return abi.call("worker_cancel", self.handle, self.operation_id(token))

    def new_queue(self):
        return abi.create("queue_create", self.handle)

    def new_counter(self):
        return abi.create("counter_create", self.handle)

    def counts(self, counter):
        values = ffi.new("uint64_t[2]")
        abi.call("counter_read", counter, values, values + 1)
        return tuple(values)

    # ---- Endpoints

    def use(self, endpoint):
        self.endpoint = endpoint
        return endpoint

    def connect(self, address, **fields):
        options, _private = _endpoint_options(**fields)
        return abi.create("endpoint_connect", self.handle, address, len(address), options)

    def dial(self, host, port, **fields):
        options, _private = _endpoint_options(**fields)
        return abi.create("endpoint_dial", self.handle, host.encode(), port, options)

    def listen(self, host="127.0.0.1", port=0, **fields):
        """Returns the listener and its port."""
        options = abi.struct("listener_options", **fields) if fields else None
        name = host if host is None else host.encode()
        listener = abi.create("listener_create", self.handle, name, port, options)
        return listener, abi.query("listener_query", listener).port

    def accept(self, request, **fields):
        options, _private = _endpoint_options(**fields)
        return abi.create("listener_accept", request.message, options)

    def link(self, endpoint=None):
        return abi.query("endpoint_query", endpoint or self.endpoint)

    def abort(self, endpoint=None):
        abi.call("endpoint_abort", endpoint or self.endpoint)

    def bind(self, kind, number, **fields):
        options = abi.struct("binding_options", **fields) if fields else None
        abi.call("worker_bind", self.handle, kind, number, options)

    # ---- Operations. Keywords are fields of sennit_op_options; with none, NULL is passed.

    def post(self, kind, name, before, content=None, after=(), cancellable=False, **fields):
        """Calls sennit_<name>(*before, [buffer, size,] *after, options, token)."""
        operation = Operation(kind, content, fields, self.device)
        if operation.flags:
            fields["flags"] = operation.flags
        if cancellable:
            fields["operation"] = operation.id
        options = abi.struct("op_options", **fields) if fields else None
        place = () if content is None else operation.place
        token = self.ledger.open(operation)
        try:
            assert abi.call(name, *before, *place, *after, options, token) == Status.OK
        except Refused:
            self.ledger.close(token)
            raise
        operation.posted()
        if options:
            memory.spoil(options)
        if operation.flags & Op.INJECT:
            self.ledger.close(token)
        return token

    def send(self, data=b"", tag=0, to=None, **options):
        return self.post(Kind.TAG_SEND, "tag_send", (to or self.endpoint, tag), data, **options)

    def _receive(self, kind, name, before, size, options):
        if options.get("flags", 0) & (Op.ALLOCATE | Op.CLAIM):
            return self.post(kind, name, (*before, None, size), **options)
        return self.post(kind, name, before, size, **options)

    def recv(self, size=0, tag=0, mask=ALL_BITS, source=None, **options):
        kind = Kind.MULTI_RECV if options.get("flags", 0) & Op.MULTI else Kind.TAG_RECV
        return self._receive(kind, "tag_recv", (self.handle, source, tag, mask), size, options)

    def receive(self, size=0, **arguments):
        """Receives one message, and returns its bytes."""
        return self.done(self.recv(size, **arguments)).payload

    def probe(self, tag=0, mask=ALL_BITS, source=None, flags=0):
        out = self._records
        if not abi.call("tag_probe", self.handle, source, tag, mask, flags, out, COMPLETION_SIZE):
            return None
        found = Completion.of(out[0])
        self.ledger.messages.add(found.message)
        return found

    def fetch(self, message, size=0, **options):
        return self._receive(Kind.MESSAGE_RECV, "message_recv", (message,), size, options)

    def am(self, number, data=b"", header=b"", to=None, **options):
        copy = self.keep(memory.Buffer(header))
        before = (to or self.endpoint, number, copy.address, copy.size)
        token = self.post(Kind.AM_SEND, "am_send", before, data, **options)
        copy.spoil()
        return token

    def request(self, number, data=b"", header=b"", **options):
        before = (self.endpoint, number, header, len(header))
        return self.post(Kind.CALL, "call", before, data, **options)

    def reply(self, call, data=b"", **options):
        return self.post(Kind.REPLY, "call_reply", (call,), data, **options)

    def loan(self, content, size=None):
        """Borrows a buffer that begins with these bytes. Returns the loan and its address."""
        loan, data = ffi.new("sennit_message **"), ffi.new("void **")
        abi.call("endpoint_loan", self.endpoint, len(content) if size is None else size, loan, data)
        memory.write(abi.address_of(data[0]), content)
        self.ledger.messages.add(abi.address_of(loan[0]))
        return abi.address_of(loan[0]), abi.address_of(data[0])

    def send_loan(self, loan, size, tag=0, **options):
        return self.post(Kind.TAG_SEND, "loan_tag_send", (loan, tag, size), **options)

    def lend(self, content, tag=0, **options):
        """Sends these bytes as a loan. Returns the operation, and where the loan lay."""
        loan, address = self.loan(content)
        return self.send_loan(loan, len(content), tag, **options), address

    def stream_send(self, data=b"", **options):
        return self.post(Kind.STREAM_SEND, "stream_send", (self.endpoint,), data, **options)

    def stream_recv(self, size, **options):
        return self.post(Kind.STREAM_RECV, "stream_recv", (self.endpoint,), size, **options)

    def check(self, endpoint=None, **options):
        return self.post(Kind.CHECK, "endpoint_check", (endpoint or self.endpoint,), **options)

    def ping(self, endpoint=None):
        """Waits until the peer's worker has answered."""
        return self.done(self.check(endpoint, level=Level.DELIVERED))

    def shut(self, timeout_ns=0, **options):
        return self.post(Kind.CLOSE, "endpoint_close", (self.endpoint, timeout_ns), **options)

    def shut_all(self, timeout_ns=0, **options):
        return self.post(Kind.CLOSE, "worker_close", (self.handle, timeout_ns), **options)

    def put(self, key, offset, data, **options):
        return self.post(Kind.PUT, "put", (key, offset), data, **options)

    def get(self, key, offset, size, **options):
        return self.post(Kind.GET, "get", (key, offset), size, **options)

    def batch(self, kind, key, local, size, extents, **options):
        """A PUT or GET batch on memory from alloc or alloc_payload."""
        if cuda.holds(local):
            options["flags"] = options.get("flags", 0) | Op.CUDA
        array = ffi.new("sennit_extent[]", extents)
        before = (key, local, size, array, len(extents))
        token = self.post(kind, f"{kind.name.lower()}_batch", before, **options)
        memory.spoil(array)
        return token

    def atomic(self, key, offset, code, operand, compare=0, result=None, **options):
        before = (key, offset, code, operand, compare, result)
        return self.post(Kind.ATOMIC, "atomic", before, **options)

    def flush(self, **options):
        return self.post(Kind.FLUSH, "endpoint_flush", (self.endpoint,), **options)

    def flush_all(self, **options):
        return self.post(Kind.FLUSH, "worker_flush", (self.handle,), **options)

    # ---- Regions

    def region(self, size, allocated=False, rights=0, address=None):
        """Returns a region and its address. Its memory is zero unless `address` provides it."""
        if not allocated:
            address = address or self.alloc_payload(bytes(size))
        flags = lib.SENNIT_REGION_CUDA if cuda.holds(address) else 0
        options = None
        if rights or flags:
            options = abi.struct("region_options", rights=rights, flags=flags)
        if allocated:
            region = abi.create("region_allocate", self.context, size, options)
        else:
            region = abi.create("region_register", self.context, address, size, options)
        self._regions.append(region)
        return region, abi.query("region_query", region).data

    def pack(self, region, rights=0):
        return abi.blob("region_pack_key", region, rights)

    def unpack(self, packed, endpoint=None):
        return abi.create("key_unpack", endpoint or self.endpoint, packed, len(packed))
