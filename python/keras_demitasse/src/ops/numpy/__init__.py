"""`keras.ops.numpy`, one module for each family."""

from keras_demitasse.src.ops import complex_numbers as _complex_numbers
from keras_demitasse.src.ops import strings as _strings
from keras_demitasse.src.ops.linalg import slogdet as slogdet
from keras_demitasse.src.ops.numpy.creation import *
from keras_demitasse.src.ops.numpy.elementwise import *
from keras_demitasse.src.ops.numpy.movement import *
from keras_demitasse.src.ops.numpy.products import *
from keras_demitasse.src.ops.numpy.reductions import *
from keras_demitasse.src.ops.numpy.searching import *
from keras_demitasse.src.tapes import returning_new_tensors as _returning_new_tensors
from keras_demitasse.src.whole_numbers import FOLLOWED as _FOLLOWED
from keras_demitasse.src.whole_numbers import followed as _followed

# These may return their operand.
_VIEWS = (
    *("reshape", "ravel", "squeeze", "broadcast_to", "transpose", "copy", "concatenate", "split"),
    *("tile", "pad"),
)
globals().update({name: _returning_new_tensors(globals()[name]) for name in _VIEWS})
globals().update({name: _followed(globals()[name]) for name in _FOLLOWED})
_complex_numbers.extend(globals())
_strings.extend(globals())
