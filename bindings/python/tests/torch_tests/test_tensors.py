"""Real torch tensors. What could crash gets a process of its own."""

import textwrap

import pytest
import sennit
import torch
from support import PATIENCE, run_script


def run_with_torch(source):
    start = """
        import pytest, torch
        from support import Pair
        pair, size = Pair("tcp"), 64 << 20
        """
    assert run_script(textwrap.dedent(start) + textwrap.dedent(source)) == "done\n"


def test_tensors_travel_in_order(pair):
    source = torch.arange(24.0).reshape(2, 3, 4).permute(2, 0, 1)
    plain, stepped = torch.zeros(4, 2, 3), torch.zeros(4, 2, 6)
    for target in (plain, stepped[..., ::2]):
        pair.to_b.send(source)
        pair.b.recv(into=target, timeout=PATIENCE)
        assert torch.equal(target, source)
    assert not stepped[..., 1::2].any()


def test_a_negated_view_is_sent_with_its_sign(pair):
    negated = torch.tensor([1 + 2j]).conj().imag
    pair.to_b.send(negated)
    assert pair.b.recv().data.cast("f").tolist() == [-2]
    with pytest.raises(sennit.BadBufferError, match="negated"):
        pair.b.irecv(into=negated)


def test_a_tensor_in_use_cannot_move():
    run_with_torch("""
        def registered(tensor):
            region = pair.b.register(tensor)
            return lambda: pair.to_b.unpack_key(region.pack_key()).put(b"x" * size)

        def receiving(tensor):
            request = pair.b.irecv(into=tensor)
            return lambda: (pair.to_b.send(b"x" * size), request.wait())

        for use in (registered, receiving):
            tensor = torch.zeros(size, dtype=torch.uint8)
            view, fill = tensor[:], use(tensor)
            with pytest.raises(RuntimeError, match="not resizable"):
                tensor.resize_(2 * size)
            with pytest.raises(RuntimeError, match="not resizable"):
                view.untyped_storage().resize_(0)
            with pytest.raises(BufferError, match="shared memory"):
                view.share_memory_()
            fill()
            assert view[0] == view[-1] == ord("x")
        print("done")
        """)


@pytest.mark.parametrize("swap", ["tensor.data = other", "tensor.set_(other)"])
def test_a_storage_outlives_its_tensors_use_of_it(swap):
    run_with_torch(f"""
        def swapped(use):
            tensor, other = torch.ones(size, dtype=torch.uint8), torch.zeros(1, dtype=torch.uint8)
            user = use(tensor)
            {swap}
            return user

        region = swapped(pair.b.register)
        assert pair.to_b.unpack_key(region.pack_key()).get(size) == b"\\1" * size
        swapped(pair.to_b.isend)
        assert pair.b.recv().data == b"\\1" * size
        request = swapped(lambda tensor: pair.b.irecv(into=tensor))
        pair.to_b.send(b"x" * size)
        assert request.wait().data == b"x" * size
        print("done")
        """)


def test_a_tensor_is_free_once_its_last_use_has_ended(pair):
    tensor = torch.zeros(8)
    first, second = pair.b.register(tensor), pair.b.register(tensor[4:])
    first.close()
    assert not tensor.untyped_storage().resizable()
    second.close()
    pair.to_b.send(tensor.resize_(16))
    pair.b.recv(into=tensor.resize_(32))
    with pytest.raises(TimeoutError) as caught:
        pair.b.recv(into=tensor, timeout=0)
    assert caught.value.request is None
    assert tensor.resize_(64).share_memory_().is_shared()


def test_a_storage_that_torch_has_fixed_stays_so(pair):
    tensor = torch.zeros(8)
    tensor.numpy()
    pair.b.register(tensor).close()
    assert not tensor.untyped_storage().resizable()


def test_a_tensor_that_is_larger_than_its_storage_is_refused(pair):
    tensor = torch.zeros(8)
    tensor.untyped_storage().resize_(4)
    with pytest.raises(sennit.BadBufferError, match="larger than its storage"):
        pair.to_b.send(tensor)


def test_a_parameter_is_a_buffer(pair):
    source, target = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    pair.to_b.send(list(source.parameters()))
    pair.b.recv(into=list(target.parameters()), timeout=PATIENCE)
    assert torch.equal(target.weight, source.weight) and torch.equal(target.bias, source.bias)
    with pair.b.register(list(target.parameters())) as region:
        pair.to_b.unpack_key(region.pack_key()).put(torch.ones(8), timeout=PATIENCE)
    assert target.bias.tolist() == [1, 1]
    assert target.weight.requires_grad and target.weight.is_leaf


def test_extents_may_be_a_tensor(pair):
    region = pair.b.allocate(4)
    key = pair.to_b.unpack_key(region.pack_key())
    key.put(b"abcd", extents=torch.tensor([[0, 2], [2, 0], [2, 2]]).T, timeout=PATIENCE)
    assert region.data == b"cdab"
    for extents in (torch.zeros(1, 3), torch.zeros(3, dtype=torch.int64)):
        with pytest.raises(sennit.InvalidArgumentError, match="64-bit integers in rows"):
            key.put(b"abcd", extents=extents)


def test_tensors_arrive_with_their_type_and_shape(pair):
    weight = torch.nn.Linear(3, 2).weight
    for tensor in (weight, weight.T.bfloat16(), torch.tensor(True), torch.zeros(0, 2).int()):
        pair.to_b.send(sennit.pack_array(tensor))
        got = pair.b.recv(timeout=PATIENCE).tensor()
        assert (got.dtype, got.shape) == (tensor.dtype, tensor.shape) and torch.equal(got, tensor)
    pair.to_b.send(sennit.pack_array(weight))
    assert pair.b.recv(timeout=PATIENCE).array().tolist() == weight.tolist()


@pytest.mark.parametrize("named", [False, True], ids=["any-source", "one-source"])
def test_an_error_does_not_hold_the_tensor_of_a_failed_receive(pair, named):
    tensor = torch.zeros(1)
    pair.to_b.send(b"")
    source = pair.b.recv(timeout=PATIENCE).endpoint
    pair.to_b.send(bytes(8))
    with pytest.raises(sennit.TruncatedError) as caught:
        pair.b.recv(into=tensor, source=source if named else None, timeout=PATIENCE)
    assert caught.tb and tensor.untyped_storage().resizable()
