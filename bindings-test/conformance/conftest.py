"""The fixtures of the conformance suite. See harness/__init__.py for how a test reads."""

import collections

import pytest
from harness import CHOSEN_TRANSPORTS, LOOPBACK_ONLY, TRANSPORTS, World, cuda


def pytest_configure(config):
    for name in sorted({"self", "shm", "tcp", "udp", *TRANSPORTS}):
        config.addinivalue_line("markers", f"{name}: runs on that transport, or is about it")


def pytest_generate_tests(metafunc):
    if "transport" not in metafunc.fixturenames:
        return
    names = TRANSPORTS
    if metafunc.definition.get_closest_marker("remote"):
        names = [name for name in names if name != "self"]
    if only := metafunc.definition.get_closest_marker("only"):
        names = [name for name in names if name in only.args]
    for not_on in metafunc.definition.iter_markers("not_on"):
        names = [name for name in names if name not in not_on.args]
    metafunc.parametrize(
        "transport", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in names]
    )


def pytest_itemcollected(item):
    if cuda.CHOSEN and (on_host := item.get_closest_marker("on_host")):
        item.add_marker(pytest.mark.skip(**on_host.kwargs))
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    for source, marker in [("guest_sample", "guest_core"), ("guest_full_sample", "guest_full")]:
        for sample in list(item.iter_markers(source)):
            if all(parameters[name] == value for name, value in sample.kwargs.items()):
                item.add_marker(marker)


def share_out_tight_cases(items):
    """The guest is too slow to run every variant of a tight case on every transport. So the
    variants take the transports in turn, until each of either has had a run."""
    cases = collections.defaultdict(lambda: collections.defaultdict(list))
    for item in items:
        if item.get_closest_marker("tight"):
            cases[item.function][item.callspec.params["transport"]].append(item)
    for by_transport in cases.values():
        rows = list(by_transport.values())
        for turn in range(max(len(rows), *map(len, rows))):
            row = rows[turn % len(rows)]
            row[turn % len(row)].add_marker("guest_full")


# The markers must be there before -m selects by them.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def concerns_a_chosen_transport(item):
        return hasattr(item, "callspec") and item.callspec.params.get("transport") in TRANSPORTS

    if CHOSEN_TRANSPORTS:
        config.hook.pytest_deselected(
            items=[item for item in items if not concerns_a_chosen_transport(item)]
        )
        items[:] = filter(concerns_a_chosen_transport, items)
        share_out_tight_cases(items)


@pytest.fixture
def world():
    with World() as owner:
        yield owner


@pytest.fixture
def limits():
    """Settings of both workers of the pair; with_settings and under_pressure replace it."""
    return {}


@pytest.fixture
def pair(world, transport, limits):
    return world.pair(transport, **limits)


@pytest.fixture
def a(pair):
    """The worker that connected. It lives in this process."""
    return pair[0]


@pytest.fixture
def b(pair):
    """Its peer: a worker in another process, or on the self transport `a` itself."""
    return pair[1]


@pytest.fixture
def worker(world):
    """A worker with no peer, for what does not involve a transport."""
    return world.worker()


@pytest.fixture
def context(world):
    return world.context(LOOPBACK_ONLY)


@pytest.fixture(params=[False, True], ids=["registered", "allocated"])
def allocated(request):
    """Whether the library or the user provides the memory of a region."""
    return request.param
