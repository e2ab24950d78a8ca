# shellcheck shell=bash disable=SC2034
# Which parts of ./dev test run side by side. Each of two lanes runs one part at a time.
#
# The first lane has every part that is not named here. Those keep all CPUs busy, or boot guests
# whose time limits a second busy part would break. unit, libfabric and tsan also share meson's log.

# These mostly wait or use one CPU. The bindings' parts must share a lane, because they install
# into the same places.
SECOND_LANE=(abi cost cross python released rust-sys rust tls tools wire)

# These share nothing with another part, so the lane that is free first takes the next of them.
# They are long with --full, and the longest come first so that the lanes end close together.
EITHER_LANE=(package python-install general stress fuzz striped)

# Each of these needs one more build of the library, so they run only with --full or by name.
ONLY_IN_FULL=(fuzz python-install released)
