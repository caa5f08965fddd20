"""SwanLab's PaddleNLP guide, with our import: python examples/paddlenlp_instructions.py HUGGING_FACE_FOLDER

PaddleNLP's SFTTrainer wants each example whole in a `text` column. Its AutoTokenizer does not know GPT2Tokenizer, which
SmolLM2 names. There, use `GPTTokenizer.from_pretrained(folder, model_input_names=["input_ids", "attention_mask"])`.
"""

import sys

import paddle
import swanlab
from datasets import Dataset
from paddlenlp.transformers import AutoModelForCausalLM, AutoTokenizer
from paddlenlp.trl import SFTConfig, SFTTrainer

from swanlab_ext.integration.paddlenlp import SwanLabCallback

PROMPT = "Instruction: add {} and {}.\nAnswer:"


class PredictCallback(SwanLabCallback):
    def on_epoch_end(self, args, state, control, model, tokenizer, **kwargs):
        model.eval()
        ids, _ = model.generate(**tokenizer(PROMPT.format(2, 3), return_tensors="pd"), max_new_tokens=8)
        model.train()
        answer = swanlab.Text(tokenizer.decode(ids[0], skip_special_tokens=True), caption=PROMPT.format(2, 3))
        swanlab.log({"Prediction": [answer]}, step=state.global_step)


model = AutoModelForCausalLM.from_pretrained(sys.argv[1], convert_from_torch=True, dtype="float32")
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
rows = [{"text": f"{PROMPT.format(a, b)} It is {a + b}.{tokenizer.eos_token}"} for a in range(4) for b in range(8)]
device = paddle.device.get_device().partition(":")[0]
args = SFTConfig(
    "outputs/instructions", device=device, num_train_epochs=2, logging_steps=1, save_strategy="no", report_to="none"
)
callback = PredictCallback(project="demo", mode="offline")
SFTTrainer(model, args=args, tokenizer=tokenizer, train_dataset=Dataset.from_list(rows), callbacks=[callback]).train()
