import pytest

from swanlab_ext.redact import redact_config, redact_text

SECRET = [
    "wandb_api_key",
    "hub_token",
    "HF_TOKEN",
    "db_password",
    "apiKey",
    "aws_secret_access_key",
    "env.OBS_SK",
    "token",
]
PLAIN = [
    "eos_token_id",
    "max_new_tokens",
    "tokenizer_name",
    "pad_token",
    "ms_per_token",
    "num_key_value_heads",
    "json_key",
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
