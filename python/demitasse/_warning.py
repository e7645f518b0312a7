"""The category of the warnings about numbers."""


class NumericsWarning(RuntimeWarning):
    """A loss or a gradient is not finite. The message gives the cause and a remedy.

    It is issued before the step changes anything, so as an error it leaves the weights intact.
    """

    __module__ = "demitasse"
