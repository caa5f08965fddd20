"""RE2 only rules text out, so a set finds exactly what Python's own search finds."""

import re

import pytest

from swanlab_ext.formats import FORMATS
from swanlab_ext.pattern_set import LineSearch, PatternSet

MATCHES = [
    (r"step(?<!_step):(?=\d(?:\.\d)?[)(])", "step:1.5)"),
    (r"a(?![\d\0])b", "ab"),
    (r"rank \d{1,7}$", "rank ٣"),
    (r"\bkey\w{2,4000}=", "key密码="),
    (r"密\b", "密 "),
    (r"x\sy[\w.-]z", "x\u3000yéz"),
    (r"x\sy", "x\x1cy"),
    (r"^Killed$", "Killed"),
    (r"(?i)zebra|b(?:c|d)e", "BDE"),
    (r"x{20}y|(?<=a|b)z{2}", "bzz"),
    (r"x{20}y", "x" * 20 + "y"),
    (r"(?i)bearer [^\]]{0,9}\]", "BEARER 令牌]"),
    (r"\{'loss': {1,2}.\}", "{'loss': \udc80}"),
]


@pytest.mark.parametrize(("pattern", "line"), MATCHES)
def test_a_match_is_found_in_a_line_and_in_a_block(pattern, line):
    patterns = PatternSet(["never", pattern])
    assert list(patterns.matching(line)) == [1]
    search = LineSearch(["", "二", line, "-", line, "-"])
    assert [search.next_from(place, patterns) for place in range(6)] == [2, 2, 2, 4, 4, 6]


def test_python_decides_what_the_looser_patterns_let_through():
    patterns = PatternSet([r"Error(?<!MemoryError)", r"\bnan\b", r"code \d{1,2}$", "Memory"])
    assert list(patterns.matching("MemoryError in banana, code 123")) == [3]
    assert not patterns.is_in("banana, code 123")


def test_a_match_across_lines_hides_no_line():
    assert LineSearch(["-", "a", "hit", "z"]).next_from(0, PatternSet([r"a[^z]*z", "hit"])) == 2


def test_a_pattern_of_several_lines_is_found_by_its_first():
    patterns = PatternSet([r"Step \d\n(?:a|b):\n?x|end"])
    assert [LineSearch(["-", line]).next_from(0, patterns) for line in ("Step 1", "Step x", "end")] == [1, 2, 1]
    assert [patterns.is_in(text) for text in ("Step 1\nb:\nx", "Step 1\nc:\nx")] == [True, False]
    assert PatternSet([r"(?:a\nb|c)x"]).is_in("a\nbx")


def test_a_mark_states_its_flags_in_its_pattern():
    for mark in filter(None, (mark for format in FORMATS for mark in (format.step_mark, format.header_mark))):
        assert mark.flags == re.compile(mark.pattern).flags
