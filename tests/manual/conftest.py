"""The markers by which each part of ./dev test chooses its cases."""

MARKERS = [
    "python: needs only the Python package and the C build",
    "torch: needs torch too",
    "mpi: needs the libfabric provider and Open MPI",
    "rust: needs cargo",
]


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
