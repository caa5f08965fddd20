from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli
from support.logs import read_lines
from support.stored import all_bytes, stored_run

from swanlab_ext import Run
from swanlab_ext.redact import ConsoleMask, redact_config, redact_text
from swanlab_ext.store.runfile.writer import write_run

SECRET = [
    "wandb_api_key",
    "hub_token",
    "HF_TOKEN",
    "db_password",
    "apiKey",
    "aws_secret_access_key",
    "env.OBS_SK",
    "token",
    "OPENAI_API_KEY_2",
    "DB_PASSWORD_PROD",
]
PLAIN = [
    "eos_token_id",
    "max_new_tokens",
    "tokenizer_name",
    "pad_token",
    "ms_per_token",
    "num_key_value_heads",
    "json_key",
    "prompt_key",
    "eos_token",
    "password_file",
]
SHAPES = [
    "{}={}",
    "{}: {}",
    "'{}': '{}',",
    '"{}": "{}"',
    "--{} {}",
    "  {} ....... {}",
    "  {}      {}",
    "[INFO] - {}     :{}",
]


@pytest.mark.parametrize("name", SECRET)
def test_secrets_are_masked_at_any_depth_and_in_any_shape(name):
    assert redact_config({"a": [{name: "s3cr3t"}], "b": [f"--{name}", "s3cr3t"]}) == {
        "a": [{name: "***"}],
        "b": [f"--{name}", "***"],
    }
    assert [shape for shape in SHAPES if "s3cr3t" in redact_text(shape.format(name, "s3cr3t"))] == []


@pytest.mark.parametrize("name", PLAIN)
def test_look_alikes_are_kept(name):
    assert redact_config({name: "value"}) == {name: "value"}
    assert [shape for shape in SHAPES if "value" not in redact_text(shape.format(name, "value"))] == []


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("s3://me:p@ss@host/x", "s3://***@host/x"),
        ("https://host/x?a=1&X-Amz-Signature=abc&b=2", "https://host/x?a=1&X-Amz-Signature=***&b=2"),
        ("Authorization: Bearer abcdefghijkl", "Authorization: ***"),
        ("using hf_" + "a" * 34, "using ***"),
        ("http://host:8080/a@b hub_token: None", "http://host:8080/a@b hub_token: None"),
    ],
)
def test_credentials_in_text(text, masked):
    assert redact_text(text) == masked


def test_a_value_can_show_that_a_token_is_no_secret():
    config = {"tool_token": "<tool>", "chi2_token": 1.5, "password": 1234}
    assert redact_config(config) == config | {"password": "***"}


LEAKS = [
    "['train.py', '--wandb_api_key', 'SECRET', '--lr', '1e-5']",
    '["--hub-token", "SECRET"]',
    "{'name': 'HF_TOKEN', 'value': 'SECRET'}",
    "secrets: {'wandb': 'SECRET', 'obs': 'SECRET'}",
    "api_keys=['SECRET', 'SECRET']",
    "secrets.wandb=SECRET",
    "os.environ['WANDB_API_KEY'] = 'SECRET'",
    "https://oapi.dingtalk.com/robot/send?access_token=SECRET",
    "https://open.feishu.cn/open-apis/bot/v2/hook/SECRET",
    "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=SECRET",
    "https://hooks.slack.com/services/T000/B000/SECRET",
    "--notify dingtalk://SECRET",
    "webhook_url: https://example.invalid/SECRET",
    "wandb login --relogin SECRET",
    "swanlab login -k SECRET",
    "huggingface-cli login --token SECRET",
    "wandb.login(key='SECRET')",
    'swanlab.login("SECRET")',
    "docker login -u me -p SECRET registry.example.invalid",
    "echo SECRET | docker login --password-stdin",
    "obsutil config -i=SECRET -k=SECRET -e=obs.example.invalid",
    "obsutil cp a obs://b -k SECRET",
    "curl -s -u me:SECRET https://example.invalid",
    "curl --user 'me:SECRET' https://example.invalid",
    "sshpass -p SECRET ssh node1",
    "aws configure set aws_secret_access_key SECRET",
    "export http_proxy=me:SECRET@proxy.example.invalid:8080",
    "https_proxy me:SECRET@192.0.2.1:3128",
    "Authorization: Token SECRET",
    "-H 'Proxy-Authorization: Basic SECRET'",
    "{'authorization': 'AWS4-HMAC-SHA256 SECRET'}",
    "X-Auth-Token: SECRET",
    "x-api-key: SECRET",
    "env:\n  - name: WANDB_API_KEY\n    value: SECRET",
    "secrets:\n  wandb: SECRET\n  cloud:\n    user: SECRET",
    "api_keys:\n  - SECRET",
    *(f"+ export {name}=SECRET" for name in ("DASHSCOPE_KEY", "DEEPSEEK_KEY", "HF_KEY", "HF_TOKEN_WRITE")),
    "API key: SECRET",
    "Incorrect API key provided: SECRET.",
    "Your token is SECRET",
    "密码：SECRET",
    "数据库密码是SECRET，请保存",
    "访问令牌： SECRET",
    "--judge-key SECRET",
    "{'name': 'JUDGE_KEY', 'value': 'SECRET'}",
    "judge_keys=['first', 'SECRET']",
    "API key:\nSECRET",
    "train.py --judge_key \\\n  SECRET --lr 1",
    "(Runner pid=7) {'api_key':\n(Runner pid=7)     'SECRET',",
    "export JUDGE_KEY=3f9\nSECRET",
    "│ api_key=3f9 │\n│ SECRET │\n│ SECRET │",
    "using sk-3f9\nSECRET for the judge",
    "-----BEGIN RSA PRIVATE KEY-----\nSECRET\nSECRET\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("shape", LEAKS)
def test_usual_shapes_never_reach_the_console(shape):
    lines = shape.replace("SECRET", "madeUp0123456789abcd").splitlines()
    console = [text for _, _, text in read_lines(lines, ["lr: 1e-5"], log.megatron(log.Job())).console]
    assert "madeUp" not in "".join(console) and "lr: 1e-5" in console


@pytest.mark.parametrize(
    "text",
    [
        "step:1 - val-core/gsm8k/acc/mean@1:0.25 - val/reward@8:0.5",
        "git@github.com:team/repo.git",
        "login node: ln01, port -1",
        "GPU util -k 5",
        "tokens: 4096 | max_tokens: 128 | key_dim: 64",
        "curl https://example.invalid/data.tar",
        "tokenizer_revision=0123456789abcdef0123456789abcdef01234567",
        "prompt_key=prompt,commit=0123456789abcdef0123456789abcdef01234567",
        "key commit 0123456789abcdef0123456789abcdef01234567",
        "judge_key: /cache/snapshots/0123456789abcdef0123456789abcdef01234567",
        "model_key=Qwen2.5-VL-72B-Instruct class_key=Qwen2VLForConditionalGeneration",
        "reward_key=reward_model_scores_v2 tokens_per_s: 1.2345678901234567e+05",
        "Loading the key:\nmodel.layers.0.self_attn.q_proj.weight",
        "commit:\n0123456789abcdef0123456789abcdef01234567",
        "Skipping monkey patch for Qwen2ForCausalLM, model key: Qwen3MoeForCausalLM",
        "密码为空，令牌：4096",
    ],
)
def test_ordinary_lines_are_kept(text):
    assert redact_text(text) == text


def test_settings_nested_under_a_secret_name_never_reach_the_run_folder():
    settings = ["secrets:", "  wandb: made-up-1", "api_keys: {judge: made-up-2}", "lr: 0.5", "env:"]
    settings += ["  - {name: HF_TOKEN, value: made-up-3}", "  - {name: NNODES, value: two}"]
    log.write(Path("job/exp-config.yaml"), settings)
    log.write(Path("job/train.log"), ["using made-up-1 and made-up-3"], log.megatron(log.Job()))
    cli("backfill", "job", "--mode", "local")
    assert b"made-up" not in all_bytes()
    assert (stored_run().config["lr"], stored_run().config["env"][1]["value"]) == (0.5, "two")


@pytest.mark.parametrize(
    "value", ["madeup0042abcdef0123456789", "mAdEuP/x9Qz+7KfL2wVb", "00000000-abcd-4bcd-8bcd-00000000000a"]
)
@pytest.mark.parametrize("name", ["judge_key", "HF_TOKEN_WRITE", "reward.secretValue"])
def test_a_random_value_is_masked_under_any_name_that_may_be_a_secrets(name, value):
    found = set()
    assert redact_config({name: [value, "prompt"], "run": value}, found) == {name: ["***", "prompt"], "run": value}
    assert found == {value}
    assert [shape for shape in SHAPES if value in redact_text(shape.format(name, value))] == []


@pytest.mark.parametrize(
    "key",
    [
        *(start + "madeUp00" * 5 for start in ("sk-", "sk-ant-", "gsk_", "r8_", "wandb_v1_", "LTAI", "bce-v3/ALTAK-")),
        "ms-00000000-0000-0000-0000-000000000000",
        "0" * 32 + ".madeUp00madeUp00",
    ],
)
def test_a_providers_key_is_masked_without_a_name(key):
    assert redact_text(f"正在使用{key} now") == "正在使用*** now"


def test_the_line_after_a_secret_stays_and_masking_again_changes_nothing():
    lines = ["HF_TOKEN=made-up", "done", "hub_token=made-up,", "fp16=True,", "api_key: made-up", "node1 is ready"]
    masked = list(map(ConsoleMask(), lines))
    assert (masked[1::2], "made-up" in "".join(masked)) == (lines[1::2], False)
    assert list(map(ConsoleMask(), masked)) == masked


def test_a_block_of_lines_is_masked_as_each_line_is():
    value = "madeup0042abcdef0123456789"
    texts = [shape.format(name, value) for shape in SHAPES for name in ("hub_token", "OBS_AK", "judge_key")]
    texts += [f"using sk-{value}", f"ftp://me:{value}@host", f"密码：{value}", f"obsAk:\n  a: {value}\nb: c"]
    texts += [f"- name: obsSk\n  value: {value}", f"-----BEGIN PRIVATE KEY-----\n{value}\n{value}\nthe end"]
    lines = []
    for text in texts:
        for cut in range(len(text)):  # a terminal may wrap a line anywhere
            lines += ["no secret here", *f"{text[:cut]}\n{text[cut:]}".split("\n")]
    for known in ([], ["secret here"], ["not there"]):
        expected = list(map(ConsoleMask(known), lines))
        assert expected != lines
        for size in (1, 2, 7, len(lines)):
            mask = ConsoleMask(known)
            blocks = (lines[first : first + size] for first in range(0, len(lines), size))
            assert [line for block in blocks for line in mask.lines(block)] == expected


def test_what_was_stored_unmasked_is_masked_at_upload(server):
    key = "madeUp0123456789abcd"
    console = [(1, 0.0, f"using {key}"), (2, 0.0, "API key:"), (3, 0.0, key[::-1])]
    run = Run("n", "f", "id", config={"judge_key": key}, console=console, state="crashed", error=f"refused {key}")
    write_run(run, Path("swanlog/run-1-id/run-id.swanlab"))
    cli("upload", "swanlog")
    sent = [row["message"] for row in server.experiment.rows["log"]]
    assert (sent, server.experiment.config["judge_key"]) == (["using ***", "API key:", "***", "refused ***"], "***")


@pytest.mark.parametrize("rows", [slice(None), slice(6, None), slice(4)], ids=["whole", "rotated", "an older copy"])
def test_a_key_that_an_earlier_release_stored_is_masked_at_the_next_import(monkeypatch, rows):
    key = "Zx81Kq0vR7mW2pLc9TbN4sYd6HfG3jAe"
    job = log.Job()
    header = [f"export DASHSCOPE_KEY={key}", *log.megatron_header(job, judge_key=key)]
    steps = list(log.megatron_steps(job))

    def files_with_the_key():
        return [file for file in Path("swanlog").rglob("*") if file.is_file() and key.encode() in file.read_bytes()]

    log.write(Path("job/train.log"), header, steps)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("swanlab_ext.store.version.__version__", "0.3.0")
        earlier_release.setattr("swanlab_ext.redact._looks_random", lambda word: False)
        cli("backfill", "job", "--mode", "local")
    assert files_with_the_key()
    log.write(Path("job/train.log"), [] if rows.start else header, steps[rows])
    cli("backfill", "job", "--mode", "local")
    assert (files_with_the_key(), len(stored_run().values["train/loss"])) == ([], 12)
