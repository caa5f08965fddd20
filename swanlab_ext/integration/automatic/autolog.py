"""`autolog`: give our callback to every Trainer of this process and its children. It imports no framework."""

import json
import os
from collections.abc import Callable
from functools import cache, partial, wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from swanlab_ext.integration.automatic import untracked
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import Warnings

VARIABLE = "SWANLAB_EXT_AUTOLOG"
_STARTUP_FOLDER = str(Path(__file__).with_name("startup"))
_HANDLER_MODULES = {
    "transformers": "transformers.trainer_callback",
    "paddlenlp": "paddlenlp.trainer.trainer_callback",
    "paddleformers": "paddleformers.trainer.trainer_callback",
}
# A Trainer sends one of these first. LLaMA-Factory's PPO sends no `on_init_end`.
_FIRST_EVENTS = ("on_init_end", "on_train_begin", "on_prediction_step")
_PRINTERS = ("ProgressCallback", "PrinterCallback")  # they take entries out of the log that they are shown


def autolog(*, disable: bool = False, predictions: int | None = None, **arguments: Any) -> None:
    """Track every transformers, PaddleNLP or PaddleFormers Trainer of this process and of its children.

    Takes the arguments of `SwanLabCallback`. Call it before the Trainer is made. `disable=True` ends it.
    `predictions=N` also logs the model's answers to N rows of its data, as `PredictionCallback(examples=N)` does.
    """
    if disable:
        PROCESS.autolog_arguments = None
        os.environ.pop(VARIABLE, None)
        return
    from swanlab_ext.integration.core.arguments import CALLBACK_ARGUMENTS, check_count, check_peak, init_arguments

    check_peak(arguments.get("peak_tflops"))
    check_count(predictions=predictions)
    init_arguments({name: value for name, value in arguments.items() if name not in CALLBACK_ARGUMENTS})
    if predictions:
        arguments["predictions"] = predictions
    os.environ.update(variables_for_children(arguments))
    _turn_on(arguments)


def variables_for_children(arguments: dict[str, Any]) -> dict[str, str]:
    """Return the environment that turns `autolog` on in a new Python, which finds our `sitecustomize` on its path."""
    passed = {}
    for name, value in arguments.items():
        try:
            passed[name] = json.loads(json.dumps(value, default=os.fspath))
        except (TypeError, ValueError):
            continue  # an object, such as `settings`, stays in this process
    others = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder != _STARTUP_FOLDER]
    path = os.pathsep.join([_STARTUP_FOLDER, *others]) if any(others) else _STARTUP_FOLDER
    return {VARIABLE: json.dumps(PROCESS.mask_config(passed)), "PYTHONPATH": path}


def start_in_child() -> None:
    """Turn `autolog` on with the parent's arguments, unless this process has called it with others."""
    if PROCESS.autolog_arguments is None:
        _turn_on(json.loads(os.environ[VARIABLE]))
        untracked.watch_optimizers()


def _turn_on(arguments: dict[str, Any]) -> None:
    PROCESS.autolog_arguments = arguments
    _watch_imports()


@cache
def _watch_imports() -> None:
    from wrapt import register_post_import_hook

    warnings = Warnings()
    for framework, module in _HANDLER_MODULES.items():
        register_post_import_hook(partial(_patch_handler, framework, warnings), module)


def _patch_handler(framework: str, warnings: Warnings, module: ModuleType) -> None:
    """Go around `CallbackHandler.call_event`, through which every event of every Trainer passes."""
    with warnings.guard("add the SwanLab callback"):
        call_event: Callable[..., Any] = module.CallbackHandler.call_event

        @wraps(call_event)
        def call_with_ours(handler: Any, event: str, *args: Any, **kwargs: Any) -> Any:
            if PROCESS.autolog_arguments is not None and event in _FIRST_EVENTS:
                with warnings.guard("add the SwanLab callback"):
                    untracked.stop_watching()
                    _keep_one_callback(handler, framework)
            return call_event(handler, event, *args, **kwargs)

        module.CallbackHandler.call_event = call_with_ours


def _keep_one_callback(handler: Any, framework: str) -> None:
    """Leave the Trainer with one callback for SwanLab: the user's own, or else the automatic one."""
    from swanlab_ext.integration.core.callback import TrackingCallback

    is_new = not getattr(handler, "_swanlab_ext_has_seen", False)
    handler._swanlab_ext_has_seen = True
    ours = [callback for callback in handler.callbacks if isinstance(callback, TrackingCallback)]
    if users := [callback for callback in ours if not callback._tracker.is_automatic]:
        handler.callbacks = [callback for callback in handler.callbacks if callback not in ours or callback in users]
        kept = users[0]
    elif ours:
        kept = ours[0]
    elif is_new:
        kept = _add_callback(handler, framework)
    else:
        return  # the user has removed it
    kept._take_over(handler, quietly=True)


def _add_callback(handler: Any, framework: str) -> Any:
    """Put an automatic callback before those that print, and before SwanLab's own."""
    from swanlab_ext.integration.core.stock import stock_class

    def comes_after_ours(other: Any) -> bool:
        return bool(stock_class(other)) or any(kind.__name__ in _PRINTERS for kind in type(other).__mro__)

    adapter = import_module(f"swanlab_ext.integration.{framework}")
    arguments = dict(PROCESS.autolog_arguments or {})
    if examples := arguments.pop("predictions", None):
        callback = adapter.PredictionCallback(**arguments, examples=examples, _is_automatic=True)
    else:
        callback = adapter.SwanLabCallback(**arguments, _is_automatic=True)
    places = (place for place, other in enumerate(handler.callbacks) if comes_after_ours(other))
    handler.callbacks.insert(next(places, len(handler.callbacks)), callback)
    return callback
