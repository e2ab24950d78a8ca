import datetime
import importlib.metadata
import inspect
import pickle
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import sennit
from support import run_script

ROOT = Path(__file__).parents[3]


def run_program(source, directory):
    program = directory / "program.py"
    program.write_text(source)
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=40)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_readme_example_runs(tmp_path):
    readme = (ROOT / "README.md").read_text()
    (example,) = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    assert run_program(example, tmp_path) == "HELLO over shm\n"


def test_the_example_of_two_processes_runs(tmp_path):
    assert run_program((ROOT / "examples/hello.py").read_text(), tmp_path) == "HELLO over shm\n"


def test_the_installed_files_are_the_package_alone():
    files = {str(file) for file in importlib.metadata.files("sennit")}
    assert "sennit/py.typed" in files
    assert all(re.match(r"sennit/|sennit-[^/]*\.dist-info/", file) for file in files)
    assert not any(re.search(r"\.(h|pc|a)$|lib(sennit|ibverbs)", file) for file in files)
    assert sennit.__version__ == importlib.metadata.version("sennit")
    assert not Path(sennit.__file__).is_relative_to(ROOT / "bindings")


def public_members(kind):
    return {name: member for name, member in inspect.getmembers(kind) if name[0] != "_"}


@pytest.mark.parametrize("name", sennit.aio.__all__)
def test_aio_has_the_same_shape(name):
    def parameters(method):
        return [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]

    blocking, aio = (public_members(getattr(module, name)) for module in (sennit, sennit.aio))
    assert blocking.keys() == aio.keys()
    for member in filter(lambda member: callable(aio[member]), aio):
        assert parameters(blocking[member]) == parameters(aio[member])
        assert blocking[member].__doc__ == aio[member].__doc__
        waits = "timeout" in inspect.signature(aio[member]).parameters and member != "iclose"
        assert inspect.iscoroutinefunction(aio[member]) == waits


@pytest.mark.parametrize("name", sennit.__all__)
def test_everything_public_is_documented(name):
    kind = getattr(sennit, name)
    assert kind.__doc__
    for member, value in public_members(kind).items():
        if inspect.isfunction(value) or isinstance(value, property):
            assert value.__doc__, member
    if inspect.isclass(kind) and issubclass(kind, BaseException):
        assert issubclass(kind, sennit.Error)
        copied = pickle.loads(pickle.dumps(kind("the cause")))
        assert (type(copied), str(copied)) == (kind, "the cause")


def test_reprs_say_what_matters(pair, transport):
    region, request = pair.a.allocate(8, rights="r"), pair.b.irecv()
    assert repr(request) == "<sennit.Request pending>"
    pair.to_b.send(b"abc", 7)
    assert repr(request.wait()) == "<sennit.Message tag=7 size=3>"
    assert repr(pair.a) == "<sennit.Worker 'a' endpoints=1>"
    assert repr(pair.to_b) == f"<sennit.Endpoint to 'b' transport='{transport}' open>"
    assert repr(region) == "<sennit.Region size=8 rights='r' open>"
    assert pair.a.address.hex() not in repr(pair.a)


def test_settings_take_pythons_own_types(tmp_path):
    given = {
        "transports": ["shm", "tcp"],
        "connect_timeout": 2.5,
        "close_timeout": 3,
        "spin_time": datetime.timedelta(microseconds=20),
        "keepalive_interval": False,
        "max_eager": 4096,
        "shm_directory": tmp_path.parent,
    }
    texts = ["shm,tcp", "2500ms", "3s", "20us", "off", "4k", str(tmp_path.parent)]
    as_text = dict(zip(given, texts, strict=True))
    with sennit.Worker(**given) as typed, sennit.Worker(**as_text) as plain:
        assert typed.settings == plain.settings
        assert sennit.Settings.__annotations__.keys() == typed.settings.keys()
    for name, value in [("transports", []), ("interfaces", ()), ("peer_timeout", -1)]:
        with pytest.raises(sennit.BadSettingError, match=name):
            sennit.Worker(**{name: value})


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_the_gil_stays_off():
    assert run_script("import sys, sennit.aio; print(sys._is_gil_enabled())") == "False\n"
