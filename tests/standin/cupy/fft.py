"""`cupy.fft`."""

import numpy as np

from ._lift import lift as _lift

_ONE = "a: array, n=None, axis=-1, norm=None"
_TWO = "a: array, s=None, axes=(-2, -1), norm=None"
_MANY = "a: array, s=None, axes=None, norm=None"

fft, ifft, rfft, irfft = (_lift(f, _ONE) for f in [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft])
fft2, ifft2, rfft2, irfft2 = (_lift(f, _TWO) for f in [np.fft.fft2, np.fft.ifft2, np.fft.rfft2, np.fft.irfft2])
fftn, ifftn, rfftn, irfftn = (_lift(f, _MANY) for f in [np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn])
fftshift, ifftshift = (_lift(f, "x: data, axes=None") for f in [np.fft.fftshift, np.fft.ifftshift])
fftfreq, rfftfreq = (_lift(f, "n, d=1.0") for f in [np.fft.fftfreq, np.fft.rfftfreq])
