"""What a move's status can say of a signal."""

from enum import IntEnum

from mbctl.arrays import Ints


class Flag(IntEnum):
    """Kernels set these bits, in an array by `Signals.names`."""

    WILD = 1
    FROZEN = 2
    UNREAD = 4
    RETURNING = 8
    ABOVE = 16
    BELOW = 32
    BEYOND_DATA = 64
    AT_EDGE = 128
    TARGET_BEYOND_DATA = 256
    BAD_TARGET = 512
    BAD_FORECAST = 1024
    BIASED = 2048
    SILENT = 4096
    NOT_FOLLOWING = 8192
    JUMPED = 16384
    NOISY = 32768  # tells the guard that a readback past a limit is only its usual error


_WORDS = {
    Flag.RETURNING: "{} was outside its limits: returning at the full rate",
    Flag.ABOVE: "{} is or will be above its upper limit",
    Flag.BELOW: "{} is or will be below its lower limit",
    Flag.WILD: "ignored an implausible reading of {}",
    Flag.FROZEN: "ignored {}, which seems frozen",
    Flag.BIASED: "took a constant bias off the readback of {}",
    Flag.JUMPED: "{} jumped away from its command: going on from there",
    Flag.NOT_FOLLOWING: "{} is not following its command",
    Flag.SILENT: "{} has not been read for unusually long: running on the model",
    Flag.UNREAD: "{} has not been read: assuming its usual value",
    Flag.BAD_TARGET: "ignored a target of {} that is not finite",
    Flag.BAD_FORECAST: "ignored an implausible forecast of {}",
    Flag.TARGET_BEYOND_DATA: "the target of {} is outside the range of the model's data",
    Flag.BEYOND_DATA: "{} is outside the range of the model's data",
    Flag.AT_EDGE: "{} is held at the edge of the model's data",
}


def describe(flags: Ints, names: tuple[str, ...]) -> list[str]:
    raised = [(name, bits) for name, bits in zip(names, flags.tolist(), strict=True) if bits]
    return [
        words.format(name) for name, bits in raised for flag, words in _WORDS.items() if bits & flag
    ]
