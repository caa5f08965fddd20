"""Delivered, or kept: the chat bots, the outbox, routes and the team's rules."""

import re
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.chats import PATHS, SECRET, TOKEN, Chats
from support.commands import cli, wait_for
from support.following import HOUR, MINUTE, Clock, Following, append, follow_command, last_stored_step
from synthetic import Job

from swanlab_ext.following.delivery.chats import chat_bot

JOB = Job(200)
HEADER, STEPS = list(log.megatron_header(JOB)), list(log.megatron_steps(JOB))
DEATH = [*log.traceback("RuntimeError: NPU out of memory"), "srun: error: node1: task 0: Exited with exit code 1"]


@pytest.fixture
def chats(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Chats() as stand_in:
        yield stand_in


def paging(chats, *services, **flags):
    chats.clock = Clock()
    following = Following(clock=chats.clock, notify=[chats.url(service) for service in services], **flags)
    following.poll()
    return following


def die(following, *names):
    for name in names:
        following.clock.write(HEADER + DEATH, Path("jobs", name, "train.log"))
    following.poll()
    following.poll(20)


def finish(following, name, seed):
    following.add(log.megatron(Job(5, seed=seed)), Path("jobs", name, "train.log"))
    following.poll(20)


@pytest.mark.parametrize("service", [*PATHS, "apprise"])
def test_an_alert_arrives_signed_and_can_be_acted_on(chats, service):
    following = paging(chats, service)
    following.add(HEADER + STEPS[:30] + DEATH)
    following.settle()
    (text,), (alert,) = chats.texts, following.alerts
    assert all(part in text for part in ("job: failure", "step 30", "out of memory", alert.advice, alert.path))
    assert (chats.refusals, following.warnings) == ([], [])


def test_an_alert_has_the_link_of_its_experiment(chats, server):
    following = paging(chats, "dingtalk", mode="online")
    following.add(HEADER + STEPS[:30])
    wait_for(lambda: server.experiments and server.experiment.points)
    following.add(DEATH)
    following.settle()
    assert following.close() and f"\n{server.url}/@" in chats.texts[0]


def test_the_test_alert_says_what_came_back_from_each_address(chats):
    good = [argument for service in PATHS for argument in ("--notify", chats.url(service))]
    assert cli("follow", "--test-alert", *good).stdout.count("delivered (code 0, 'ok')") == len(chats.texts) == 3
    wrong_secret = chats.url("feishu").replace(SECRET, "wrong")
    wrong_token = chats.url("wecom").replace(TOKEN, "another-made-up-token")
    output = cli("follow", ".", "--test-alert", "--notify", wrong_secret, "--notify", wrong_token, status=1).stdout
    assert "Feishu: not delivered" in output and "sign match fail" in output and "token is not exist" in output
    assert "made-up" not in output and not Path("swanlog").exists()
    assert "needs an address" in cli("follow", "--test-alert", status=2).stderr


@pytest.mark.parametrize(
    ("given", "webhook", "is_signed"),
    [
        ("dingtalk://SECabc@tok/13800000000", "https://oapi.dingtalk.com/robot/send?access_token=tok", True),
        ("feishu://a-b", "https://open.feishu.cn/open-apis/bot/v2/hook/a-b", False),
        ("wecombot://a-b", "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=a-b", False),
    ],
)
def test_apprises_forms_of_the_three_become_their_webhooks(given, webhook, is_signed):
    bot = chat_bot(given, Clock())
    query, body = bot.request("text", [])  # nothing is sent
    assert (bot.url, "sign" in query, "13800000000" in str(body)) == (webhook, is_signed, is_signed)


def test_an_alert_is_kept_through_an_outage_and_a_kill_and_no_address_is_stored(chats):
    first = paging(chats, "dingtalk", "feishu", on_alert="true made-up-argument")
    chats.status = 503
    die(first, "a")
    first.poll(MINUTE)
    assert len(first.warnings) == 2 and all("503" in warning and TOKEN not in warning for warning in first.warnings)
    stored = b"".join(file.read_bytes() for file in Path("swanlog").rglob("*") if file.is_file())
    assert b"out of memory" in stored and not any(word in stored for word in (b"made-up", b"SECmade", b"127.0.0.1"))
    first.kill()
    chats.status = 200
    for _ in range(2):
        following = first.again()
        following.settle()
        following.kill()
    assert ["a: failure" in text for text in chats.texts] == [True, True]


def test_a_refusal_with_http_200_is_said_and_the_alert_arrives_once_the_secret_is_mended(chats):
    chats.clock = Clock()
    first = Following(clock=chats.clock, notify=[chats.url().replace(SECRET, "wrong")])
    die(first, "a")
    die(first, "b")
    assert ["sign not match" in warning for warning in first.warnings] == [True]
    first.kill()
    without_address = first.again(notify=[])
    assert "2 earlier alerts wait" in without_address.warnings[0]
    without_address.kill()
    first.again(notify=[chats.url()]).poll()
    assert ["b: failure" in text for text in chats.texts] == [True]


def test_an_address_that_does_not_answer_is_never_shown(monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SWANLAB_EXT_DEBUG", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        following = Following(notify=[f"json://{host}/{TOKEN}", f"http://{host}{PATHS['feishu']}"])
        following.poll()
        die(following, "a")
        following.close()
    assert len(following.warnings) == 3 and "2 alerts were not delivered" in following.warnings[-1]
    assert TOKEN not in "".join(following.warnings) + capsys.readouterr().err


def test_one_text_that_the_service_never_takes_holds_up_no_other(chats):
    following = paging(chats, "dingtalk")
    chats.forbidden_word = "unwelcome"
    die(following, "unwelcome", "a")
    for _ in range(10):
        following.poll(5 * MINUTE)
    die(following, "b")
    following.poll(MINUTE)
    assert [text.splitlines()[0] for text in chats.texts] == [
        f"[swanlab-ext] {run}: failure (critical)" for run in "ab"
    ]


@pytest.mark.parametrize(("status", "fewest", "most"), [(200, 24, 40), (503, 280, 300)], ids=["refusal", "outage"])
def test_the_requests_of_a_day_for_alerts_that_do_not_arrive(chats, status, fewest, most):
    following = paging(chats, "dingtalk")
    chats.forbidden_word = "failure"
    chats.status = status
    die(following, "a", "b", "c")
    for _ in range(24 * 60):
        following.clock.now += MINUTE
        following.follower.watchlist.outbox.send()
    assert fewest <= len(chats.bodies) <= most
    chats.forbidden_word = None
    chats.status = 200
    for wait_s in (HOUR, 5, 5):
        following.poll(wait_s)
    assert "".join(chats.texts).count(": failure") == 3


@pytest.mark.slow
def test_a_burst_goes_in_groups_at_the_services_rate_and_loses_none(chats):
    following = paging(chats, "wecom")
    names = [f"job{number}" for number in range(210)]
    die(following, *names)
    while len(following.alerts) < len(names) or not all(f"{name}: failure" in "".join(chats.texts) for name in names):
        following.poll(2)
        assert not chats.refusals and following.clock.now < Clock().now + HOUR
    assert "".join(chats.texts).count(": failure") == 210 and 20 < len(chats.texts) < 105


def test_a_group_begins_with_the_worst_news_and_keeps_the_order_of_each_run(chats):
    following = paging(chats, "feishu")
    chats.status = 503
    finish(following, "done", seed=1)
    following.add(HEADER + STEPS[:30])
    following.poll(10 * MINUTE)
    following.add(STEPS[30:31])
    following.poll(10 * MINUTE)
    chats.status = 200
    following.poll(10 * MINUTE)
    (text,) = chats.texts
    assert re.findall(r"(?m)^(\w+: \w+) \(\w+\)$", text) == [
        "job: stall",
        "job: recovered",
        "job: stall",
        "done: finished",
    ]


@pytest.fixture
def in_beijing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        yield
    time.tzset()


def test_a_message_has_the_local_time(chats, in_beijing):
    following = paging(chats, "feishu")
    die(following, "job")
    assert chats.texts[0].endswith(time.strftime("%Y-%m-%d %H:%M:%S+08:00", time.localtime(following.clock.now)))


def test_jobs_that_share_a_folder_are_routed_by_their_names(chats):
    Path("alerts.yaml").write_text(f'- {{jobs: "alice*", notify: "{chats.url()}", rules: "train/loss > 0"}}')
    following = paging(chats, alerts_file="alerts.yaml")
    for seed, name in enumerate(["alice-101.out", "bob-102.out"]):
        following.clock.write([*log.megatron(Job(200, seed=seed, last=30)), *DEATH], Path("jobs", name))
    following.settle()
    assert sorted(following.kinds) == ["failure", "failure", "rule"]
    sent = "".join(chats.texts)
    assert ": failure" in sent and ": rule" in sent and "bob" not in sent


def test_info_is_gathered_for_an_hour_also_over_a_restart_but_a_finish_is_sent_at_once(chats):
    first = paging(chats, "feishu", stall_after=9 * HOUR)
    for seed, name in enumerate("abc"):
        job = Job(200, seed=seed, last=30)
        first.add([*log.megatron(job), *DEATH], Path("jobs", name, "train.log"))
        first.poll(20)
        first.add(log.megatron(job.resumed(20, last=35)), Path("jobs", name, "train.log"))
    finish(first, "d", seed=4)
    assert first.kinds == ["failure", "restart"] * 3 + ["finished"] and len(chats.texts) == 5
    assert "d: finished (info)" in chats.texts[-1]
    first.kill()
    second = first.again()
    second.poll(50 * MINUTE)
    assert len(chats.texts) == 5
    second.poll(10 * MINUTE)
    assert all(part in chats.texts[5] for part in ("2 alerts", "b: restart", "c: restart"))


def test_the_level_drops_alerts_but_not_for_the_command(chats):
    following = paging(chats, "feishu", notify_level="warning", on_alert="cat >> got; exit 3")
    finish(following, "a", 1)
    following.settle()
    assert (following.kinds, chats.texts, Path("got").read_text().count("\n")) == (["finished"], [], 1)
    assert ["status 3" in warning for warning in following.warnings] == [True]


def test_the_file_routes_jobs_to_their_owners_with_their_rules(chats):
    Path("alerts.yaml").write_text(f"""
- jobs: "rl-team/*"
  notify: ["{chats.url("feishu")}"]
  level: warning
  rules: ["train/loss > 1 for 20"]
- jobs: "*/b"
  notify: ["{chats.url("feishu")}", "{chats.url("wecom")}"]
""")
    following = paging(chats, alerts_file="alerts.yaml")
    for seed, name in enumerate(["rl-team/deep/a", "rl-team/b", "others/c"]):
        following.add(log.megatron(replace(JOB, seed=seed, last=30)), Path("jobs", name, "train.log"))
    assert [(alert.run, alert.kind, alert.step) for alert in following.alerts] == [("a", "rule", 20), ("b", "rule", 20)]
    assert [text.splitlines()[0].split()[1] for text in chats.texts] == ["a:", "b:", "b:"]


def test_a_critical_alert_calls_its_owner_in_each_services_own_way(chats):
    Path("alerts.yaml").write_text(f"""
- {{jobs: "a", notify: "{chats.url("dingtalk")}", mention: ["13800000000", "lilei", "all"], rules: "train/loss > 0"}}
- {{jobs: "a", notify: "{chats.url("wecom")}", mention: ["13800000000", "all"]}}
- {{jobs: "a", mention: "ou_1"}}
- {{jobs: "b", mention: "ou_2"}}
""")
    following = paging(chats, "feishu", alerts_file="alerts.yaml")
    following.add(HEADER + STEPS[:30], Path("jobs/a/train.log"))
    assert following.kinds == ["rule"] and len(chats.bodies) == 3 and not re.search("1380000|ou_", str(chats.bodies))
    following.add(DEATH, Path("jobs/a/train.log"))
    following.settle()
    feishu, dingtalk, wecom = chats.bodies[3:]
    assert feishu["content"]["text"].endswith('\n<at user_id="ou_1"></at>') and "ou_2" not in str(chats.bodies)
    assert dingtalk["at"] == {"atMobiles": ["13800000000"], "atUserIds": ["lilei", "ou_1"], "isAtAll": True}
    assert (wecom["text"]["mentioned_list"], wecom["text"]["mentioned_mobile_list"]) == (
        ["@all", "ou_1"],
        ["13800000000"],
    )


@pytest.mark.parametrize("service", [*PATHS, "apprise"])
def test_no_text_of_a_log_or_a_folders_name_mentions_anyone(chats, service):
    mentions = ["<@all>", '<at user_id="all">', "<!channel>", "@everyone"]
    following = paging(chats, service)
    following.add([*HEADER, *log.traceback(f"ValueError: {' '.join(mentions)}"), DEATH[-1]], Path("jobs/<@all>/a.log"))
    following.settle()
    (text,) = chats.texts
    assert "everyone" in text and not any(mention in text for mention in mentions)


def test_a_rule_is_told_when_it_has_held_long_enough_and_again_after_it_has_let_up():
    following = Following(rules=["train/loss_scale<0.5 for 3", "train/rewrad < 0.1"])
    following.add(HEADER)
    for step, line in enumerate(STEPS[:16], 1):
        is_low = step in (2, 3, 5, 6, 7, 8, 9, 13, 14, 15)
        following.add([line.replace("loss scale: 1.0", "loss scale: 0.25") if is_low else line])
        if step == 8:
            assert following.told == [("rule", 7)]
            assert ["'train/rewrad'" in warning for warning in following.warnings] == [True]
            following.kill()
            following = following.again()
    assert following.told == [("rule", 15)] and "0.25" in following.alerts[0].message


@pytest.mark.parametrize("rule", ["train/loss", "train/loss <= 1", "< 1", "a < nan", "a < 1e999", "a < 1 for 0"])
def test_a_bad_rule_is_refused_at_the_start(rule):
    assert "is no rule" in cli("follow", ".", "--alert", rule, status=2).stderr


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read"),
        ("- jobs: *\n  notify: [x://made-up-token]", "near line 1"),
        ("jobs: a", "must be a list"),
        ("- jobs: a\n  x://made-up-token: 1", "entry 1: An entry may only have"),
        ("- jobs: a\n- notify: []", "entry 2: `jobs`"),
        ("- {jobs: a, level: loud}", "`level`"),
        ("- {jobs: a, rules: [1]}", "`rules`"),
        ("- {jobs: a, mention: ['Li Lei']}", "`mention`"),
        ("- {jobs: a, rules: [x = 1]}", "is no rule"),
        ("- {jobs: a, notify: ['nothing://made-up-token']}", "nothing://..."),
        ("- {jobs: a, notify: ['https://[made-up-token']}", "https://..."),
    ],
)
def test_a_bad_file_is_refused_at_the_start_and_shows_no_secret(content, problem):
    if content:
        Path("alerts.yaml").write_text(content)
    error = cli("follow", ".", "--alerts", "alerts.yaml", status=2).stderr
    assert "alerts.yaml" in error and problem in error and "made-up" not in error


@pytest.mark.slow
def test_the_command_tries_again_before_it_exits(chats):
    append(HEADER + STEPS[:30])
    chats.status = 503
    with follow_command("jobs", "--until-done", "--notify", chats.url("feishu")) as process:
        wait_for(last_stored_step)
        append(DEATH)
        assert b"503" in process.stderr.readline()
        chats.status = 200
        assert process.wait(60) == 1
    assert ["job: failure" in text for text in chats.texts] == [True]
