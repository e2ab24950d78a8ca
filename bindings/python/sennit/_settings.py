"""The library's settings, as keywords that a type checker knows."""

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias, TypedDict

# Each also takes the text of its variable. None leaves a setting as it is.
Text: TypeAlias = str | None
Number: TypeAlias = int | Text
Switch: TypeAlias = bool | Text
Seconds: TypeAlias = float | timedelta | Text
Names: TypeAlias = Sequence[str] | Text
Path: TypeAlias = os.PathLike[str] | Text


class Settings(TypedDict, total=False):
    """The settings that a Worker takes as keywords. Sizes are in bytes, and times in seconds."""

    transports: Names
    interfaces: Names
    ports: Number
    key_file: Path
    tls: Switch
    tls_certificate: Path
    tls_private_key: Path
    tls_ca: Path
    tls_client_auth: Switch
    tls_server_name: Text
    trusted_fabrics: Names
    receive_budget: Number
    envelope_limit: Number
    message_limit: Number
    max_eager: Number
    shm_ring_size: Number
    shm_directory: Path
    shm_single_copy: Switch
    loan_limit: Number
    tcp_buffer_size: Number
    rdma_devices: Names
    rdma_gid_index: Number
    rdma_traffic_class: Number
    rdma_service_level: Number
    rdma_cm: Switch
    rdma_register_from: Number
    rdma_on_demand: Switch
    rc_send_queue: Number
    rc_receive_queue: Number
    rc_window: Number
    pool_policy: Text
    pool_initiators: Number
    pool_slots: Number
    pool_quota: Number
    pool_window: Number
    pool_past_peers: Number
    max_paths: Number
    paths_per_device: Number
    stripe_threshold: Number
    gpu_relay: Switch
    gpu_direct: Switch
    connect_timeout: Seconds
    close_timeout: Seconds
    peer_timeout: Seconds
    keepalive_interval: Seconds
    keepalive_batch: Number
    spin_time: Seconds
    log_level: Text


def text_of(name: str, value: object) -> str:
    """A value as the library reads it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f} s"
    if isinstance(value, int | float) and Settings.__annotations__.get(name.lower()) == Seconds:
        return f"{value:f} s"
    if isinstance(value, list | tuple | set | frozenset):
        # An empty text would leave the default, which for transports and interfaces is all.
        return ",".join(map(str, value)) or "none"
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
