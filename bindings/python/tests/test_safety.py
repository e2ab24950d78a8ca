"""No pure-Python program crashes the interpreter. The risky ones get a process of their own."""

import copy
import gc
import os
import pickle
import weakref

import numpy as np
import pytest
import sennit
from support import LARGE, PATIENCE, Pair, pattern, resizable, run_script, until


def test_a_buffer_in_use_cannot_be_resized(pair):
    source, target = bytearray(pattern(LARGE)), bytearray(LARGE)
    sending = pair.to_b.isend(source)
    with pytest.raises(BufferError):
        source.clear()
    pair.b.irecv(tag=1, into=target)
    with pytest.raises(BufferError):
        target.clear()
    assert pair.b.recv().data == source
    sending.wait(PATIENCE)
    assert resizable(source)
    pair.b.abort()
    assert resizable(target)


def test_a_dropped_send_keeps_its_buffer_for_as_long_as_it_needs_it(pair):
    source = np.frombuffer(pattern(LARGE), "u1").copy()
    alive = weakref.ref(source)
    pair.to_b.isend(source)
    del source
    gc.collect()
    assert alive() is not None
    assert pair.b.recv().data == pattern(LARGE)
    until(lambda: pair.a.progress() or alive() is None)


def test_closing_twice_and_using_after_close(pair):
    region = pair.a.allocate(8)
    key = pair.to_a.unpack_key(region.pack_key())
    listener, inbox, counter = pair.b.listen("127.0.0.1"), pair.b.inbox(1), pair.b.counter()
    pair.to_b.send(b"claimed")
    claim = pair.b.claim()
    uses = {
        claim: [claim.recv, claim.put_back],
        key: [lambda: key.put(b"x"), lambda: key.get(1), lambda: key.atomic("add", 1), key.map],
        region: [region.pack_key, lambda: region.data],
        listener: [listener.accept, listener.claim],
        inbox: [inbox.recv, inbox.claim],
        counter: [counter.read, counter.add, lambda: pair.to_a.isend(b"", counter=counter)],
        pair.to_a: [lambda: pair.to_a.send(b""), lambda: pair.to_a.write(b"x"), pair.to_a.check],
        pair.b: [
            *(pair.b.recv, pair.b.irecv, pair.b.probe, pair.b.claim, pair.b.flush),
            *(pair.b.stats, pair.b.progress, pair.b.counter, pair.to_a.stats),
            lambda: pair.b.connect(pair.a.address),
            lambda: pair.b.allocate(8),
            lambda: pair.b.inbox(2),
            lambda: pair.b.listen("127.0.0.1"),
            lambda: pair.to_a.read(1),
        ],
    }
    for thing, calls in uses.items():
        thing.close()
        thing.close()
        assert type(thing).__name__ in repr(thing)
        for call in calls:
            with pytest.raises(sennit.ClosedError):
                call()


def test_resources_cannot_be_copied(pair):
    region = pair.a.allocate(8)
    key = pair.to_a.unpack_key(region.pack_key())
    for thing in (pair.a, pair.to_b, region, key, pair.a.irecv(), pair.a.inbox(1)):
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(thing)


def test_wrong_arguments_leave_the_worker_usable(pair):
    mistakes = [
        lambda: pair.to_b.send("text"),
        lambda: pair.to_b.send([b"", None]),
        lambda: pair.to_b.send(b"", tag=-1),
        lambda: pair.to_b.isend(b"", tag=2**64),
        lambda: pair.to_b.isend(b"", level="soon"),
        lambda: pair.to_b.isend(b"", counter=pair.to_b),
        lambda: pair.to_b.isend(b"", counter=pair.b.counter()),
        lambda: pair.to_b.send_active(b"", 65536),
        lambda: pair.to_b.send_active(b"", 1, header=bytes(pair.a.limits.max_header + 1)),
        lambda: pair.to_a.read(-1),
        lambda: pair.b.recv(tag="7"),
        lambda: pair.b.recv(source=pair.b),
        lambda: pair.b.recv(source=pair.to_b),
        lambda: pair.b.recv(timeout=float("nan")),
        lambda: pair.b.irecv(mask=-1, tag=0),
        lambda: pair.b.connect("address"),
        lambda: pair.b.dial("127.0.0.1\0", 1),
        lambda: pair.b.listen("127.0.0.1", 65536),
        lambda: pair.b.allocate(-1),
        lambda: pair.b.register(8),
    ]
    for mistake in mistakes:
        pair.to_b.send(b"once")
        assert pair.b.recv(timeout=PATIENCE).data == b"once"
        with pytest.raises((TypeError, OverflowError, sennit.InvalidArgumentError)):
            mistake()
    pair.to_b.send(b"fine")
    assert pair.b.recv(timeout=PATIENCE).data == b"fine"


@pytest.mark.filterwarnings("ignore:A worker that was left open lost data")
def test_dropped_workers_give_back_their_descriptors(transport):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        pair = Pair(transport, close_timeout="20ms")
        pair.a.allocate(8)
        pair.a.irecv(into=bytearray(8))
        pair.to_a.isend(bytes(LARGE), tag=1)
    del pair
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


EVERYTHING = """
import gc, os, random, sys, threading, time, warnings, sennit
from support import Pair, until

# Nobody receives some of these sends, and test_closing.py checks that this is said.
warnings.filterwarnings("ignore", "A worker that was left open lost data")

def everything():
    pair = Pair(sys.argv[1], close_timeout="20ms")
    a, b, size = pair.a, pair.b, 1 << 20
    allocated, registered = b.allocate(size), b.register(bytearray(size))
    keys = [pair.to_b.unpack_key(region.pack_key()) for region in (allocated, registered)]
    counter, inbox = a.counter(), b.inbox(1)
    for tag in range(4):
        pair.to_b.isend(bytearray(b"x" * size), tag)
    pair.to_b.isend_active(bytearray(size), 1)
    views = [b.recv(0).data, allocated.data, registered.data]
    if sys.argv[1] == "shm":
        views.append(keys[0].map())
    return views, [
        *(a, b, pair.to_a, pair.to_b, allocated, registered, *keys, counter, inbox),
        *(b.listen("127.0.0.1"), b.claim(1), b.irecv(2), b.irecv(3, into=bytearray(size))),
        *(keys[1].iput(bytearray(size), counter=counter), keys[1].iget(size)),
        *(pair.to_b.iwrite(bytearray(size)), a.irecv(into=memoryview(bytearray(8)))),
    ]

def touch(views):
    assert views[0] == b"x" * len(views[0])
    for view in views[1:]:
        view[0] = view[-1] = 1
"""


def run_with_everything(source, transport):
    return run_script(EVERYTHING + source.replace("\n        ", "\n"), transport)


def test_objects_close_and_drop_in_any_order(transport):
    source = """
        for seed in range(25):
            choices = random.Random(seed)
            views, things = everything()
            choices.shuffle(things)
            while things:
                thing = things.pop()
                if choices.random() < 0.3 and not isinstance(thing, sennit.Request):
                    getattr(thing, "abort", thing.close)()
                del thing
                gc.collect(choices.choice([0, 0, 0, 2]))
            gc.collect()
            touch(views)
        print("done")
        """
    assert run_with_everything(source, transport) == "done\n"


@pytest.mark.parametrize("order", ["first", "last"])
def test_a_finalizer_may_use_what_is_collected_with_it(transport, order):
    source = f"""
        rescued = []

        class Cycle:
            def __del__(self):
                touch(self.views)
                for thing in self.things:
                    repr(thing)
                    for name in ("wait", "recv", "cancel", "abort", "close"):
                        try:
                            call = getattr(thing, name, None)
                            if isinstance(thing, sennit.Counter) or not call:
                                continue
                            result = call(timeout=0) if name in ("wait", "recv") else call()
                            rescued.append(getattr(result, "data", b""))
                        except sennit.Error:
                            pass
                print("finalized")

        # Finalizers run in the order in which their objects were made.
        gc.disable()
        cycle = Cycle() if "{order}" == "first" else None
        views, things = everything()
        until(things[12].done)
        cycle = cycle or Cycle()
        cycle.views, cycle.things, cycle.self = views, things[::-1], cycle
        del views, things, cycle
        gc.collect()
        assert all(data == b"x" * len(data) or not any(data) for data in rescued)
        assert "{order}" == "last" or any(data[:1] == b"x" for data in rescued)
        """
    assert run_with_everything(source, transport) == "finalized\n"


@pytest.mark.parametrize("ending", ["pass", "sys.exit(0)", "del things"])
def test_exiting_with_work_pending(transport, ending):
    source = f"""
        import asyncio
        views, things = everything()
        a, b, to_a, to_b = things[:4]

        def chatter(endpoint=to_b, worker=b):
            while True:
                endpoint.isend(bytearray(100_000), 77)
                worker.recv(77)

        async def listen():
            await sennit.aio.Worker().recv()

        waits = (chatter, lambda worker=b: worker.recv(9), b.inbox(2).recv, a.counter().wait)
        for wait, arguments in zip(waits, [(), (), (), (1,)]):
            threading.Thread(target=wait, args=arguments, daemon=True).start()
        threading.Thread(target=asyncio.run, args=(listen(),), daemon=True).start()
        time.sleep(0.1)
        print("leaving")
        {ending}
        """
    assert run_with_everything(source, transport) == "leaving\n"


def test_an_exit_handler_from_before_the_import_still_has_its_workers(transport):
    source = """
        import atexit, sys

        @atexit.register
        def last_words():
            pair.to_b.send(b"bye")
            print(bytes(pair.b.recv().data))

        from support import Pair
        pair = Pair(sys.argv[1])
        """
    assert run_script(source, transport) == "b'bye'\n"


def test_a_forked_child_keeps_its_views_and_loses_its_workers(transport):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        views, things = everything()
        a, b, to_a, to_b = things[:4]
        waiter = threading.Thread(target=b.recv, args=(50,))
        waiter.start()
        if (child := os.fork()) == 0:
            touch(views)
            for use in (b.recv, lambda: to_b.send(b""), things[4].pack_key):
                try:
                    use()
                except sennit.ClosedError:
                    continue
                sys.exit("an inherited object worked")
            a.close()
            del things, a, b
            gc.collect()
            with sennit.Worker() as own:
                own.connect(own.address).send(b"own")
                assert own.recv().data == b"own"
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
        to_b.send(b"", 50)
        waiter.join()
        print("done")
        """
    assert run_with_everything(source, transport) == "done\n"


def test_threads_use_and_close_everything_at_once(transport):
    source = """
        def use(things, seed):
            choose = random.Random(seed).choice
            a, b, to_a, to_b, allocated, registered, key, other_key = things[:8]
            size = 200_000
            actions = [
                lambda: to_b.send(bytearray(choose([8, size])), 5, timeout=0.001),
                lambda: bytes(b.recv(timeout=choose([0, 0.001])).data),
                lambda: b.recv(into=bytearray(size), timeout=0.001),
                lambda: b.irecv().cancel(),
                lambda: b.claim(timeout=0).put_back(),
                lambda: bytes(things[11].recv(timeout=0.001).data),
                lambda: bytes(things[9].recv(timeout=0.001).data),
                lambda: to_a.read(size, exact=True, timeout=0.001),
                lambda: other_key.put(bytearray(size), timeout=0.001),
                lambda: key.get(size, timeout=0.001),
                lambda: key.map(timeout=0.001)[-1],
                lambda: allocated.data[-1] + registered.data[-1],
                lambda: choose(things[4:12]).close() if choose(range(4)) == 0 else None,
                lambda: choose(things[:4]).abort() if choose(range(20)) == 0 else None,
            ]
            for _ in range(80):
                try:
                    choose(actions)()
                except sennit.Error:
                    pass

        sys.setswitchinterval(1e-6)
        for seed in range(0, 60, 4):
            views, things = everything()
            threads = [threading.Thread(target=use, args=(things, seed + i)) for i in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            touch(views)
        print("done")
        """
    assert run_with_everything(source, transport) == "done\n"


def test_an_interruption_at_any_line_corrupts_nothing(transport):
    source = """
        sys.unraisablehook = lambda _: None
        pair, size = Pair(sys.argv[1]), 100_000

        def work(tag):
            pair.to_b.isend(bytearray(b"s" * size), tag)
            assert pair.b.recv(tag).data == b"s" * size
            pair.to_b.send(b"small", tag)
            assert pair.b.recv(tag).data == b"small"
            request = pair.b.irecv(tag, into=bytearray(size))
            pair.to_b.send(bytearray(size), tag)
            request.wait()
            with pair.b.register(bytearray(size)) as registered:
                pair.to_b.unpack_key(registered.pack_key()).put(bytearray(size))

        def trace(frame, event, argument):
            global lines
            lines -= event == "line" and "sennit" in frame.f_globals["__name__"]
            if lines == 0:
                raise KeyboardInterrupt
            return trace

        for interrupted in range(1, 10_000):
            lines = interrupted
            sys.settrace(trace)
            try:
                work(interrupted)
            except KeyboardInterrupt:
                pass
            sys.settrace(None)
            if lines > 0:
                break
            # Give any receive that was left running something to write.
            pair.to_b.isend(bytearray(size), interrupted)
        pair.to_b.send(b"still working", 0)
        assert pair.b.recv(0, timeout=20).data == b"still working"
        print(interrupted)
        """
    assert int(run_with_everything(source, transport)) > 200


def test_threads_that_read_one_stream_get_each_byte_once():
    source = """
        import collections, threading, time, sennit
        from support import Pair

        def read(got):
            while True:
                try:
                    chunk = pair.to_a.read(3, exact=True, timeout=0)
                except TimeoutError:
                    continue
                except sennit.ClosedError:
                    return
                got.extend(chunk)

        def read_when_aborted():
            for _ in range(30):
                try:
                    pair.to_a.read(1, timeout=0)
                except sennit.Error:
                    pass

        def run(threads, meanwhile=()):
            for thread in threads:
                thread.start()
            for step in meanwhile:
                step()
            for thread in threads:
                thread.join()

        def switch_at_each_line(frame, event, argument):
            if frame.f_code.co_filename.endswith("_stream.py"):
                time.sleep(1e-5)
                return switch_at_each_line

        threading.settrace(switch_at_each_line)
        pair, parts = Pair("shm"), [bytearray() for _ in range(4)]
        sent = bytes(range(100))
        writes = [lambda at=at: pair.to_b.write(sent[at : at + 2]) for at in range(0, len(sent), 2)]
        run([threading.Thread(target=read, args=(part,)) for part in parts],
            [*writes, lambda: pair.to_b.write(b"", end=True)])
        while rest := pair.to_a.read(16):
            parts.append(rest)
        assert collections.Counter(b"".join(parts)) == collections.Counter(sent)

        pair = Pair("shm")
        pair.to_a.abort()
        run([threading.Thread(target=read_when_aborted) for _ in range(4)])
        print("done")
        """
    assert run_script(source) == "done\n"
