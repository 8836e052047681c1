"""Which parts a reconstructor has, and how large they are."""

import msgspec

from mbctl.errors import InputError, require_known


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    heads: int = 4  # of each output's attention
    lstm: int = 32
    dense: int = 32  # the encoder's fully connected layer
    latent: int = 10
    field: tuple[int, ...] = (32,)  # the hidden layers of each channel of the decoder

    def __post_init__(self) -> None:
        widths = self.heads, self.lstm, self.dense, self.latent, *self.field
        if not all(1 <= width <= 2048 for width in widths):
            raise InputError(f"each size of the network must be from 1 to 2,048, not {self}")


TABLE_2 = Sizes(heads=4, lstm=80, dense=100, latent=10, field=(100, 100, 100))


class Form(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults are mbctl's PRN-NCDE. `FORMS` has the paper's three networks."""

    sizes: Sizes = Sizes()
    window: int = 500  # steps of the model that are encoded at once
    knots: int = 25  # of the spline and the solver in a window; `window` of them is the paper's

    attention: bool = True
    reference: bool = True  # the parallel reference network, the weight Q and loss 18
    controlled: bool = True  # the decoder is a CDE; otherwise an ODE

    # What the paper does not have:
    time_channel: bool = True  # without it, a CDE stands still while the inputs do
    positions: bool = True  # attention sees times, and the LSTM also what went into it
    corrected: bool = True  # the smoother takes the model's drift out of the reference
    anchored: bool = True  # the decoder gives the distance from the reference

    def __post_init__(self) -> None:
        if not (1 <= self.knots <= 2000 and 1 <= self.window <= 20_000):
            raise InputError("a window has 1 to 20,000 steps and 1 to 2,000 knots")
        if (self.corrected or self.anchored) and not self.reference:
            raise InputError("corrected= and anchored= need reference=True")

    def changed(self, **fields: object) -> "Form":
        require_known(fields, self.__struct_fields__, "field of a form")
        return msgspec.structs.replace(self, **fields)


_PUBLISHED = Form(sizes=TABLE_2, knots=50, positions=False, corrected=False, anchored=False)
_RNN_NCDE = _PUBLISHED.changed(attention=False, reference=False)

FORMS = {
    "prn-ncde": Form(),
    "prn-ncde-table-2": Form(sizes=TABLE_2),
    "prn-ncde-published": _PUBLISHED,
    "rnn-ncde": _RNN_NCDE,
    "rnn-node": _RNN_NCDE.changed(controlled=False),
}
