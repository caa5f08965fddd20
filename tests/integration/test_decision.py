"""Which experiment an event goes to."""

import pytest

from swanlab_ext.integration.core.decision import Action, Situation, decide

# The story, who opened the open run, what is true, what is false, and the action.
TABLE = [
    ("the first training", "nobody", "begins", "", "OPEN"),
    ("an evaluation before any training", "nobody", "", "", "OPEN"),
    ("an evaluation after swanlab.finish", "nobody", "is_ours_already", "", "DROP"),
    ("a training after swanlab.finish", "nobody", "is_ours_already begins", "", "OPEN"),
    ("the user's new run", "user", "begins", "is_known", "ADOPT"),
    ("an evaluation in the user's next run", "user", "is_ours_already", "is_known", "ADOPT"),
    ("a second training in the user's run", "user", "begins holds_a_training", "is_of_this_trainer", "USE"),
    ("a resume in the user's run", "user", "begins resumes holds_a_training", "", "USE"),
    ("a second callback of one Trainer", "callback", "follows_this_training begins holds_a_training", "", "SHARE"),
    ("an evaluation after train()", "callback", "is_ours_already holds_a_training", "", "STAY"),
    ("a training after an evaluation", "callback", "is_ours_already begins", "", "USE"),
    ("a resume after an evaluation", "callback", "is_ours_already begins resumes", "", "REPLACE"),
    ("train() again", "callback", "is_ours_already begins holds_a_training", "", "REPLACE"),
    ("another Trainer trains", "callback", "begins", "is_of_this_trainer", "REPLACE"),
    ("another Trainer evaluates", "callback", "holds_a_training", "is_of_this_trainer", "REPLACE"),
    ("a hook evaluates a copy", "callback", "holds_a_training is_inside_a_training", "is_of_this_trainer", "IGNORE"),
    ("a second callback sees an evaluation", "callback", "holds_a_training", "", "USE"),
    ("a smaller batch is tried", "callback", "is_ours_already begins holds_a_training retries", "", "RETRY"),
    ("a smaller batch is tried in the user's run", "user", "begins holds_a_training retries", "", "RETRY"),
]


@pytest.mark.parametrize(("story", "opened_by", "true", "false", "action"), TABLE, ids=[row[0] for row in TABLE])
def test_the_decision(story, opened_by, true, false, action):
    facts = dict.fromkeys(true.split(), True) | dict.fromkeys(false.split(), False)
    assert decide(Situation(opened_by, **facts)) is Action[action]
