"""Sliding windows, for convolution and pooling: laying their cells out as columns, and adding columns back."""

from __future__ import annotations

import abc
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..arrays import namespace, on_device

_FEW_TAPS = 64  # up to this many, the host is quicker with one slice for each tap than with one view of them all
_FEW_LAUNCHES = 3  # the same for the device
CACHE_BYTES = 1 << 20


class Axis(NamedTuple):
    """Tap `t` of window `i` is the cell `i * stride + t * dilation - before`."""

    taps: int
    stride: int
    before: int
    dilation: int
    windows: int

    @property
    def span(self) -> int:
        """How many cells, padding included, the windows reach over."""
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1


Axes = tuple[Axis, ...]


def each_axis(option: Any, rank: int) -> tuple:
    return option if isinstance(option, tuple) else (option,) * rank


def borders(padding: Any, kernel: tuple[int, ...], dilation: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The cells before and after each axis. `padding` is "same", a number, or a number or pair for each axis."""
    if padding == "same":
        totals = [step * (taps - 1) for taps, step in zip(kernel, dilation, strict=True)]
        return tuple((total // 2, total - total // 2) for total in totals)
    return tuple(each_axis(each, 2) for each in each_axis(padding, len(kernel)))


def window_count(length: int, taps: int, stride: int, before: int, after: int, dilation: int, ceil: bool) -> int:
    """With `ceil`, a last partial window counts too, unless it would start past the input."""
    room = length + before + after - dilation * (taps - 1) - 1
    count = -(-room // stride) + 1 if ceil else room // stride + 1
    return count - (ceil and (count - 1) * stride >= length + before)


def slide(name: str, what: str, shape: tuple, kernel: tuple, *options: Any, ceil: bool = False) -> Axes:
    """The windows over an array of `shape`, given the stride, padding and dilation. `what` describes the kernel."""
    stride, padding, dilation = options
    stride, dilation = each_axis(stride, len(kernel)), each_axis(dilation, len(kernel))
    rows = zip(shape[2:], kernel, stride, borders(padding, kernel, dilation), dilation, strict=True)
    axes = tuple(Axis(k, s, pair[0], d, window_count(n, k, s, *pair, d, ceil)) for n, k, s, pair, d in rows)
    if 0 in (*kernel, *shape[2:]):
        raise ValueError(f"{name}: x of shape {shape} and {what} must not be empty along a spatial axis")
    if any(axis.windows < 1 for axis in axes):
        raise ValueError(
            f"{name}: {what} is larger than x of shape {shape}, with padding={padding!r} and dilation={options[2]}"
        )
    return axes


def blocks(like: Any, count: int, size: int) -> Iterator[slice]:
    """Split `count` items into slices of about `size`. For a device array there is a single slice."""
    runs = 1 if on_device(like) or size >= count else -(-count // max(size, 1))
    size = max(-(-count // runs), 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _overlap(shift: int, stride: int, count: int, length: int) -> tuple[slice, slice]:
    """Slices of the `i` in `range(count)` with `0 <= i * stride + shift < length`, and of those positions."""
    first, stop = max(-(shift // stride), 0), min((length - 1 - shift) // stride + 1, count)
    if stop <= first:
        return slice(0, 0), slice(0, 0)
    return slice(first, stop), slice(first * stride + shift, (stop - 1) * stride + shift + 1, stride)


class _Tap(NamedTuple):
    windows: tuple  # the windows in which this tap is a cell of the input
    cells: tuple
    outside: tuple[tuple, ...]  # the windows in which it is padding
    offset: int  # in the flat input, from the first window's own cell


@functools.lru_cache(256)
def _taps(lengths: tuple[int, ...], axes: Axes) -> list[_Tap]:
    found = []
    for tap in itertools.product(*(range(axis.taps) for axis in axes)):
        pairs, outside, offset = [], [], 0
        for k, (axis, t, length) in enumerate(zip(axes, tap, lengths, strict=True)):
            shift = t * axis.dilation - axis.before
            pairs.append(_overlap(shift, axis.stride, axis.windows, length))
            ends = slice(0, pairs[k][0].start), slice(pairs[k][0].stop, axis.windows)
            outside += [(..., end, *[slice(None)] * (len(axes) - 1 - k)) for end in ends if end.start < end.stop]
            offset = offset * length + shift
        windows, cells = zip(*pairs, strict=True)
        found.append(_Tap((..., *windows), (..., *cells), tuple(outside), offset))
    return found


def _store(target: Any, value: Any, add: bool) -> None:
    if add:
        target += value
    else:
        target[...] = value


class Columns(abc.ABC):
    """A buffer for the cells of the windows over arrays of one shape, `(G, C, N, *lengths)`.

    `cells` has the shape `(G, taps, C, N, *windows)`, with the taps in row-major order. Each subclass is a way to
    copy in long contiguous runs, since NumPy is slow on short ones.
    """

    cells: Any

    @abc.abstractmethod
    def unfold(self, x: Any) -> None:
        """Fill `cells` from `x`."""

    @abc.abstractmethod
    def fold(self, x: Any, add: bool = False) -> None:
        """The transpose of `unfold`: store in `x`, or add to it, the sum of each cell's copies. Overwrites `cells`."""


def _empty_cells(like: Any, axes: Axes, interleaved: bool = False) -> Any:
    xp, taps, grid = namespace(like), math.prod(axis.taps for axis in axes), [axis.windows for axis in axes]
    groups, channels, count = like.shape[:3]
    if interleaved:
        return xp.moveaxis(xp.empty((groups, count, *grid, taps, channels), like.dtype), (-2, -1), (1, 2))
    if channels == 1:  # each tap is then one run across all groups
        return xp.empty((taps, groups, 1, count, *grid), like.dtype).swapaxes(0, 1)
    return xp.empty((groups, taps, channels, count, *grid), like.dtype)


class _Sliced(Columns):
    """One slice of the input for each tap."""

    def __init__(self, like: Any, axes: Axes, fill: Any) -> None:
        self.cells, self._copies = _empty_cells(like, axes), []
        for k, tap in enumerate(_taps(like.shape[3:], axes)):
            self._copies.append((self.cells[:, k][tap.windows], tap.cells))
            for border in tap.outside:
                self.cells[:, k][border] = fill

    def unfold(self, x: Any) -> None:
        for windows, cells in self._copies:
            windows[...] = x[cells]

    def fold(self, x: Any, add: bool = False) -> None:
        if not add:
            x[...] = 0
        for windows, cells in self._copies:
            _store(x[cells], windows, True)


class _Shifted(Columns):
    """For windows on the input's own grid: one tap is the input, and the others are shifts of the flat input.

    Cells that a shift wraps past the end of a row fall on that tap's padding, and are overwritten.
    """

    def __init__(self, like: Any, axes: Axes, fill: Any) -> None:
        self.cells, self._fill, size = _empty_cells(like, axes), fill, math.prod(like.shape[1:])
        taps = _taps(like.shape[3:], axes)
        flat, own = self.cells.reshape(len(like), len(taps), size), [bool(tap.outside) for tap in taps].index(False)
        self._own = self.cells[:, own]
        self._borders = [self.cells[:, k][border] for k, tap in enumerate(taps) for border in tap.outside]
        overlaps = [(k, *_overlap(tap.offset, 1, size, size)) for k, tap in enumerate(taps) if k != own]
        self._copies = [(flat[:, k, windows], flat[:, own, cells]) for k, windows, cells in overlaps]

    def unfold(self, x: Any) -> None:
        self._own[...] = x
        for windows, cells in self._copies:
            windows[...] = cells
        for border in self._borders:
            border[...] = self._fill

    def fold(self, x: Any, add: bool = False) -> None:
        for border in self._borders:
            border[...] = 0
        for windows, cells in self._copies:
            cells += windows
        _store(x, self._own, add)


class _Strided(Columns):
    """One view of all taps on a padded copy. `interleaved` keeps the taps and channels of a window together."""

    def __init__(self, like: Any, axes: Axes, fill: Any, interleaved: bool) -> None:
        xp, (groups, channels, count), spans = namespace(like), like.shape[:3], [axis.span for axis in axes]
        if interleaved:
            padded = xp.moveaxis(xp.full((groups, count, *spans, channels), fill, like.dtype), -1, 1)
        else:
            padded = xp.full((groups, channels, count, *spans), fill, like.dtype)
        steps = list(zip(axes, padded.strides[3:], strict=True))
        shape = groups, *(axis.taps for axis in axes), channels, count, *(axis.windows for axis in axes)
        by_tap, by_window = [axis.dilation * step for axis, step in steps], [axis.stride * step for axis, step in steps]
        strides = padded.strides[0], *by_tap, *padded.strides[1:3], *by_window
        self.cells, self._axes, self._padded = _empty_cells(like, axes, interleaved), axes, padded
        self._view, self._copy = xp.lib.stride_tricks.as_strided(padded, shape, strides), self.cells.reshape(shape)
        pairs = [_overlap(-axis.before, 1, axis.span, n) for axis, n in zip(axes, like.shape[3:], strict=True)]
        self._inside, self._reached = padded[..., *(part for part, _ in pairs)], (..., *(part for _, part in pairs))

    def unfold(self, x: Any) -> None:
        self._inside[...] = x[self._reached]
        self._copy[...] = self._view

    def fold(self, x: Any, add: bool = False) -> None:
        if on_device(x) and all(axis.stride == 1 for axis in self._axes):
            self._sum_at_once()
        else:
            self._sum_by_runs()
        if not add and self._inside.shape != x.shape:
            x[...] = 0
        _store(x[self._reached], self._inside, add)

    def _sum_by_runs(self) -> None:
        """Taps that are less than a stride apart never write to the same cell, so they are added in one step."""
        self._padded[...] = 0
        sizes = [(axis.taps, -(-axis.stride // axis.dilation)) for axis in self._axes]
        for run in itertools.product(*([slice(t, t + n) for t in range(0, taps, n)] for taps, n in sizes)):
            _store(self._view[:, *run], self._copy[:, *run], True)

    def _sum_at_once(self) -> None:
        """Each tap gets a padded array of its own, so that one launch places them all and one adds them."""
        xp, rank = namespace(self._padded), len(self._axes)
        layers = xp.zeros((*(axis.taps for axis in self._axes), *self._padded.shape), self._padded.dtype)
        strides = list(self._view.strides)
        for k in range(rank):
            strides[1 + k] += layers.strides[k]
        xp.lib.stride_tricks.as_strided(layers, self._view.shape, strides)[...] = self._copy
        layers.sum(axis=tuple(range(rank)), out=self._padded)


def columns(like: Any, axes: Axes, fill: Any = 0) -> Columns:
    """The quickest buffer for arrays like this one, to unfold into or to fold from. Padding reads as `fill`."""
    taps, last = math.prod(axis.taps for axis in axes), axes[-1]
    is_few = taps <= (_FEW_LAUNCHES if on_device(like) else _FEW_TAPS)
    if is_few and all(
        axis.stride == 1
        and axis.windows == length
        and axis.before in range(0, axis.taps * axis.dilation, axis.dilation)
        for axis, length in zip(axes, like.shape[3:], strict=True)
    ):
        return _Shifted(like, axes, fill)
    if taps > 1 and like.shape[1] > 1 and like.shape[1] * last.taps * last.stride > max(last.windows, 32):
        return _Strided(like, axes, fill, interleaved=not on_device(like))
    return _Sliced(like, axes, fill) if is_few else _Strided(like, axes, fill, interleaved=False)
