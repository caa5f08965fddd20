"""SwanLab callbacks for PaddleNLP's `Trainer` and its subclasses."""

try:
    from paddlenlp.trainer import Trainer, TrainerCallback
except ImportError as error:
    raise ImportError(f"This callback needs PaddleNLP: pip install 'swanlab-ext[paddlenlp]' ({error})") from error

from swanlab_ext.integration.callback import TrackingCallback
from swanlab_ext.integration.paddle_shared import PaddleCallback, PaddleFramework
from swanlab_ext.integration.predictions import PredictingCallback

__all__ = ["PredictionCallback", "SwanLabCallback"]


class SwanLabCallback(PaddleCallback, TrainerCallback):
    __doc__ = TrackingCallback.__doc__
    _framework = PaddleFramework("paddlenlp", Trainer)


class PredictionCallback(PredictingCallback, SwanLabCallback):
    __doc__ = PredictingCallback.__doc__
