"""These tests need torch, so only `./dev test --full python` runs them."""

import os

# Ranks are forked, which a pool of OpenMP threads would not survive.
os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
