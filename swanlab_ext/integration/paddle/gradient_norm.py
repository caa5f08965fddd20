"""The gradient norm before clipping, as transformers logs it. PaddleNLP logs none."""

import math
import sys
from collections import deque
from typing import Any

import paddle
from paddle.distributed.fleet.meta_optimizers.dygraph_optimizer.hybrid_parallel_optimizer import HybridParallelClipGrad
from paddle.nn import ClipGradByGlobalNorm


class _ClipWithNorms(ClipGradByGlobalNorm):
    """A clip that tells its norm. It keeps that in a local variable, and reads this setting right afterwards."""

    @property
    def auto_skip_clip(self) -> bool:
        self.norms.append(sys._getframe(1).f_locals.get("global_norm_var"))
        return vars(self)["auto_skip_clip"]


class WholeNorm:
    """The gradient norm on a rank that has all gradients.

    Computing the norm takes an operation for each parameter, so the clip's is used once it has been seen to agree.
    """

    def __init__(self, model: Any) -> None:
        self._trained = tuple(parameter for parameter in model.parameters() if not parameter.stop_gradient)
        self._clip_agrees: bool | None = None
        self._clip: Any = None
        self._computed_square: Any = None
        self._told: deque[Any] = deque(maxlen=2)  # a second norm shows that the clip sees the parameters in groups

    def before_update(self, optimizer: Any, scaler: Any) -> None:
        self._told.clear()
        clip: Any = getattr(optimizer, "_grad_clip", None)
        # After an overflow, a scaler skips the clip along with the update.
        if type(clip) is ClipGradByGlobalNorm and scaler is None and self._clip_agrees is not False:
            self._clip = clip
            clip.norms = self._told
            clip.__class__ = _ClipWithNorms
        self._computed_square = None if self._clip and self._clip_agrees else _squared_norm(self._trained, scaler)

    def after_update(self) -> None:
        if clip := self._clip:
            self._clip = None
            clip.__class__ = ClipGradByGlobalNorm
            del clip.norms

    def take(self) -> float | None:
        """Return the last update's norm, once. This waits for the device."""
        square = self._computed_square
        told = list(self._told)
        self._computed_square = None
        self._told.clear()
        clipped = told[0].item() if len(told) == 1 and told[0] is not None else None
        if square is None:
            return clipped if self._clip_agrees else None
        norm = square.item() ** 0.5
        if self._clip_agrees is None and 0 < norm < math.inf:
            # The clip sums in the gradients' own type.
            tolerance = 1e-4 if all(parameter.dtype == paddle.float32 for parameter in self._trained) else 0.02
            self._clip_agrees = clipped is not None and math.isclose(clipped, norm, rel_tol=tolerance)
        return norm


class SpreadNorm:
    """The norm of gradients that are spread over ranks. It needs a collective, so we listen to that of the clip."""

    def __init__(self) -> None:
        self._clip: Any = None
        self._squares: list[Any] = []

    def before_update(self, optimizer: Any, scaler: Any) -> None:
        self._squares = []
        clip: Any = getattr(optimizer, "_grad_clip", None)
        if type(clip) is not HybridParallelClipGrad or "_global_norm" in vars(clip):
            return
        sum_over_ranks = clip._global_norm

        def sum_and_tell(*squares: Any) -> None:
            sum_over_ranks(*squares)  # in place
            self._squares += squares

        self._clip = clip
        clip._global_norm = sum_and_tell

    def after_update(self) -> None:
        if self._clip:
            del self._clip._global_norm
            self._clip = None

    def take(self) -> float | None:
        """Return the last update's norm, once. This waits for the device."""
        squares = self._squares
        self._squares = []
        return sum(square.item() for square in squares) ** 0.5 if squares else None


def _squared_norm(parameters: tuple[Any, ...], scaler: Any) -> Any:
    """Return the squared norm of the unscaled gradients as a tensor, or None if there are none or some are sparse."""
    squares = []
    for parameter in parameters:
        gradient = getattr(parameter, "main_grad", None)
        gradient = parameter._grad_ivar() if gradient is None else gradient
        if gradient is not None:
            if not gradient.is_dense():
                return None
            full = gradient if gradient.dtype == paddle.float32 else gradient.astype("float32")
            squares.append(paddle._C_ops.squared_l2_norm(full))
    if not squares:
        return None
    total = paddle._C_ops.add_n(squares)
    return total / scaler._scale**2 if scaler is not None else total
