"""Arrays with DLPack or the CUDA Array Interface, on the real driver or on its stand-in."""

import contextlib
import ctypes
import gc
import importlib.util
import sys
import types
import weakref

import numpy as np
import pytest
import sennit
from support import HERE, LARGE, PATIENCE, pattern

# The conformance suite's helper for GPU memory, without the rest of its harness.
_spec = importlib.util.spec_from_file_location(
    "cuda", HERE.parents[2] / "bindings-test/conformance/harness/cuda.py"
)
cuda = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(cuda)

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OnDevice:
    def __init__(self, content, device=0):
        self.size, self.device = len(content), device
        self.memory = cuda.Allocation(max(self.size, 1), device)
        cuda.write(self.memory.address, content)

    def content(self):
        return cuda.read(self.memory.address, self.size)


class CudaArray(OnDevice):
    def __init__(self, content, **fields):
        super().__init__(content)
        data = (self.memory.address, False)
        plain = {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}
        self.__cuda_array_interface__ = plain | fields


class CudaTensor(OnDevice):
    """NumPy makes the capsule, for an address that it never reads, and it is then relabelled."""

    @property
    def __array_interface__(self):
        data = (self.memory.address, False)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream == 1
        capsule = np.asarray(self).__dlpack__()
        ctypes.c_int32.from_address(_capsule_pointer(capsule, b"dltensor") + 8).value = 2
        return capsule


class HostTensor:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


each_protocol = pytest.mark.parametrize("array", [CudaArray, CudaTensor])


@each_protocol
@pytest.mark.parametrize("size", [0, 100, LARGE])
def test_messages_leave_and_reach_a_gpu(pair, array, size):
    data, sink = pattern(size), array(bytes(size + 5))
    receive = pair.b.irecv(into=sink)
    pair.to_b.send(array(data), timeout=PATIENCE)
    view = receive.wait(PATIENCE).data
    assert sink.content() == data + bytes(5)
    assert isinstance(view, sennit.DeviceBuffer)
    assert view.__cuda_array_interface__["shape"] == (size,)

    send = pair.to_a.isend([view[1:], view[:1]])
    assert pair.a.recv(timeout=PATIENCE).data == data[1:] + data[:1]
    send.wait(PATIENCE)

    send = pair.to_b.isend(data[::-1])
    pair.b.recv(into=sink, timeout=PATIENCE)
    assert sink.content()[:size] == data[::-1]
    send.wait(PATIENCE)


@each_protocol
def test_regions_puts_and_gets(pair, array):
    memory, sink = array(bytes(16)), array(bytes(8))
    with pair.b.register(memory) as region:
        key = pair.to_b.unpack_key(region.pack_key())
        key.put(array(b"abcdefgh"), offset=8, timeout=PATIENCE)
        key.put(array(b"12"), extents=[(0, 1, 1), (1, 0, 1)], timeout=PATIENCE)
        assert memory.content() == b"21" + bytes(6) + b"abcdefgh"
        assert key.get(into=sink, offset=8, timeout=PATIENCE).address == sink.memory.address
        key.get(into=sink, extents=[(6, 0, 2)], timeout=PATIENCE)
        assert (sink.content(), len(region.data)) == (b"abcdef21", 16)


@each_protocol
def test_an_array_lives_for_as_long_as_its_operation(pair, array):
    source = array(pattern(LARGE))
    alive, send = weakref.ref(source), pair.to_b.isend(source)
    del source
    gc.collect()
    assert alive()
    assert pair.b.recv(timeout=PATIENCE).data == pattern(LARGE)
    send.wait(PATIENCE)
    gc.collect()
    assert not alive()


def test_the_producers_stream_is_waited_for(pair):
    stream = ctypes.c_void_p()
    with cuda.entered():
        cuda.call("cuStreamCreate", ctypes.byref(stream), 1)
        source = CudaArray(b"old", stream=stream.value)
        address = ctypes.c_uint64(source.memory.address)
        cuda.call("cuMemsetD8Async", address, ord("!"), ctypes.c_size_t(3), stream)
    pair.to_b.send(source, timeout=PATIENCE)
    assert pair.b.recv(timeout=PATIENCE).data == b"!!!"
    with cuda.entered():
        cuda.call("cuStreamDestroy_v2", stream)


def test_the_stream_given_to_a_dlpack_producer_is_waited_for(pair):
    source = CudaTensor(b"old")
    with cuda.entered():
        address = ctypes.c_uint64(source.memory.address)
        cuda.call("cuMemsetD8Async", address, ord("!"), ctypes.c_size_t(3), None)
    pair.to_b.send(source, timeout=PATIENCE)
    assert pair.b.recv(timeout=PATIENCE).data == b"!!!"


def test_a_torch_tensor_need_not_be_on_the_current_gpu(pair, monkeypatch):
    if cuda.device_count() < 2:
        pytest.skip("the host has one GPU")
    current = [0]

    @contextlib.contextmanager
    def device(number):
        current.append(number)
        yield
        current.pop()

    class Tensor(CudaTensor):
        """It refuses as torch's does."""

        is_cuda = True
        requires_grad = False

        def is_neg(self):
            return False

        def __dlpack__(self, *, stream):
            if self.device != current[-1]:
                raise BufferError("its GPU is not the current one")
            return super().__dlpack__(stream=stream)

    torch = types.SimpleNamespace(Tensor=Tensor, cuda=types.SimpleNamespace(device=device))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(sennit._torch, "Hold", lambda *_: None)
    sink = Tensor(bytes(5), device=1)
    pair.to_b.send(Tensor(b"other", device=1), timeout=PATIENCE)
    pair.b.recv(into=sink, timeout=PATIENCE)
    assert (sink.content(), current) == (b"other", [0])


def test_a_tensor_on_the_host_is_an_ordinary_buffer(pair):
    source, sink = np.arange(6.0).reshape(2, 3), np.zeros(6)
    pair.to_b.send(HostTensor(source), timeout=PATIENCE)
    assert pair.b.recv(into=HostTensor(sink), timeout=PATIENCE).data == source.tobytes()
    assert sink.tolist() == [0, 1, 2, 3, 4, 5]
    pair.to_b.send(HostTensor(source[:, ::2]), timeout=PATIENCE)
    assert pair.b.recv(timeout=PATIENCE).data == source[:, ::2].tobytes()
    source.flags.writeable = False
    with pytest.raises(sennit.BadBufferError, match="read-only"):
        pair.b.irecv(into=HostTensor(source))


def test_a_fortran_ordered_array_on_a_gpu_is_refused(pair):
    array = CudaArray(bytes(6), shape=(2, 3), strides=(1, 2))
    for call in (pair.to_b.isend, pair.b.register, lambda array: pair.b.irecv(into=array)):
        with pytest.raises(sennit.BadBufferError, match="not contiguous in C's order"):
            call(array)


def test_what_cannot_be_used_is_refused(pair):
    good = CudaArray(bytes(8))
    cases = {
        "not contiguous": lambda: pair.to_b.send(CudaArray(bytes(8), shape=(4,), strides=(2,))),
        "not plain bytes": lambda: pair.to_b.send(CudaArray(bytes(8), typestr="|O")),
        "has a mask": lambda: pair.to_b.send(CudaArray(bytes(8), mask=good)),
        "read-only": lambda: pair.b.irecv(into=CudaArray(b"x", data=(good.memory.address, True))),
        "all on one GPU": lambda: pair.to_b.send([b"header", good]),
        "must be in host memory": lambda: pair.to_b.send_active(b"", 1, header=good),
        "on a GPU": lambda: pair.to_a.read(into=good, timeout=0),
    }
    for saying, attempt in cases.items():
        with pytest.raises(sennit.BadBufferError, match=saying):
            attempt()
    with pytest.raises(sennit.InvalidArgumentError, match="not on a CUDA device"):
        pair.to_b.send(CudaArray(b"x", data=(id(good), False)))
