"""The torch device that a user names."""

import torch

from mbctl.errors import InputError


def torch_device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()  # "meta" makes tensors that hold no numbers
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0][:120]
        raise InputError(f"torch cannot use the device {name!r}: {reason}") from None
    return probe.device
