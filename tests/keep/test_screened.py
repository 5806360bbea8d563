import pytest

from tests.drive import plan
from tests.score.scoring import config
from tokenmill.errors import UserError


def planned(bert, keep):
    settings = config(bert, screen={"below": 2.5})
    settings["classifiers"].append({"name": "other", "model": bert})
    settings["sources"][0]["score_with"].append("other")
    whose = {"classifier": "edu"} if any(f" {name}" in f" {keep}" for name in ("score", "int_", "label")) else {}
    return plan(settings | {"datasets": [{"name": "data", "mix": [{"source": "web", "keep": keep} | whose]}]})


@pytest.mark.parametrize(
    "keep",
    [
        *(
            "int_score >= 3",
            "score >= 2.5",
            "score > 2.5",
            "int_score > 2",
            "int_score in [3, 4]",
            "3 <= score < grade",
        ),
        *("not ( score < 3 or grade < 1)", "score * 2 >= 5", "score >= 3 or grade == 5", "score != None and score > 3"),
        *("edu.score >= 3 and other.score < 1", "other.score < 1", "score >= 3 and score > other.score", "grade < 1"),
    ],
)
def test_a_keep_that_wants_no_low_score_is_accepted(bert, keep):
    assert planned(bert, keep).plan.selections["data"]["web"].keep


@pytest.mark.parametrize(
    "keep",
    [
        *("int_score >= 2", "score >= 2.49", "score < 4", "int_score != 5", "int_score in [1, 4]", "not score > 3"),
        *("score == 0.7", "1.21 < score < 1.22", "score < -7", "score * 2 >= 4.9999", "edu.int_score > 1"),
        *("score > 3 or (grade == 5 and score > 1)", "score > grade", "edu.score + other.score > 9", "label == 'a'"),
        # These would start to keep, or to drop, every skipped row.
        *("score == None or score >= 3", "score != None"),
    ],
)
def test_a_keep_that_reaches_below_the_screen_is_refused_before_any_job(bert, keep):
    with pytest.raises(UserError, match=r"datasets\[data\].mix\[web\]: keep: .* reaches below 2.5, where the screen"):
        planned(bert, keep)
