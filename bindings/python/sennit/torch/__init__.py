"""The backend "sennit" for torch.distributed, on CPU tensors.

    torch.distributed.init_process_group("sennit")

Importing this module registers it. So does torch, through the package's entry point.
"""

import torch.distributed

from ._backend import ProcessGroup

__all__ = ["ProcessGroup", "register"]


def register() -> None:
    """Makes the backend known to torch. It may be repeated."""
    torch.distributed.Backend.register_backend(
        "sennit",
        lambda options, _: ProcessGroup(
            options.store, options.group_rank, options.group_size, options.timeout, options.group_id
        ),
        extended_api=True,
        devices=["cpu"],
    )


register()
