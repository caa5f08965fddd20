"""Every folder in tests/fixtures is a case: these tests find them by themselves."""

import json

import pytest
from support.commands import FIXTURES, cli
from support.stored import all_bytes, stored_runs

import swanlab_ext
from swanlab_ext.formats import BY_NAME, FORMATS, marks_in

CASES = sorted(file.parent.name for file in FIXTURES.glob("*/expected.json"))


def expected_runs(case):
    return json.loads((FIXTURES / case / "expected.json").read_text())["runs"]


@pytest.mark.parametrize("case", CASES)
def test_what_is_stored_is_what_was_logged(case):
    cli("backfill", FIXTURES / case, "--tz", "UTC")
    for run, expected in zip(stored_runs(), expected_runs(case), strict=True):
        assert (run.config["run/framework"], run.state) == (expected["format"], expected["state"])
        for key, points in expected["series"].items():
            assert run.values[key] == pytest.approx({int(step): value for step, value in points.items()}, rel=5e-5), key
        assert not set(expected.get("absent", [])) & set(run.values)
        assert {key: run.config[key] for key in expected.get("config", {})} == expected.get("config", {})
        assert expected.get("error", "") in run.error
        assert not [notice for notice in run.config["run/notices"] if "line" in notice]
        if "last_time" in expected:
            assert (
                f"{run.times[next(iter(expected['series']))][12 if run.state == 'finished' else 8]:%F %T}"
                == expected["last_time"]
            )
        else:
            assert "estimated" in run.config["run/times"]
    assert b"made-up-" not in all_bytes()


@pytest.mark.parametrize("case", CASES)
def test_no_format_reads_another_formats_logs(case):
    own = {BY_NAME[expected_runs(case)[0]["format"]]}
    own |= {BY_NAME["hf-trainer"], BY_NAME["hf-console"]} if "llamafactory" in case or "swift" in case else set()
    logs = [file for file in (FIXTURES / case).rglob("*.*") if file.suffix != ".png" and file.name != "expected.json"]
    marks = {mark for file in logs for mark in marks_in(file.read_text())}
    assert {format for format in FORMATS if format.step_mark in marks} <= own
    for format in set(FORMATS) - own:
        for file in logs:
            with pytest.raises(swanlab_ext.SwanLabExtError, match="No run"):
                swanlab_ext.read_runs(file, format=format.names[0])


def test_every_format_has_a_fixture():
    in_other_tests = {"easyr1", "mindcv", "pattern", "tensorboard", *(name for name in BY_NAME if "console" in name)}
    assert {expected_runs(case)[0]["format"] for case in CASES} == set(BY_NAME) - in_other_tests
