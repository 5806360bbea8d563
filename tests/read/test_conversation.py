import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.drive import read_documents
from tests.tiny import write_jsonl
from tokenmill.errors import UserError

TOOL = {"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}
CALL = {"name": "weather", "arguments": {"city": "Z\xfcrich"}}
CLEAN = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Warm today?"},
    {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    {"role": "tool", "content": '{"c": 9}'},
    {"role": "assistant", "content": "No."},
]


def sharegpt(assistant):
    said = [("system", "Be brief."), ("human", "Warm today?"), ("function_call", json.dumps(CALL))]
    return [{"from": who, "value": words} for who, words in [*said, ("observation", '{"c": 9}'), (assistant, "No.")]]


def in_parts(key):
    parts = [{"type": "text", key: "Warm "}, {"type": "text", key: "today?"}]
    return [CLEAN[0], {"role": "user", "content": parts}, *CLEAN[2:]]


def calling(**turn):
    return [*CLEAN[:2], {"role": "assistant", **turn}, *CLEAN[3:]]


FORMS = {
    "ShareGPT": sharegpt("gpt"),
    "ShareGPT with AI": sharegpt("AI"),
    "as JSON text": json.dumps(sharegpt("gpt")),
    "a call without content": calling(tool_calls=[{"function": CALL}]),
    "arguments as text": calling(content=None, tool_calls=[CALL | {"arguments": json.dumps(CALL["arguments"])}]),
    "the older function_call": calling(function_call=CALL),
    "keys in another case": calling(Tool_Calls=[CALL]),
    "a result in parts": [*CLEAN[:3], {"role": "tool", "content": [{"type": "text", "text": '{"c": 9}'}]}, CLEAN[4]],
    "parts under text": in_parts("text"),
    "parts under value": in_parts("value"),
}


def read(turns, tools=None):
    write_jsonl("a.jsonl", [{"turns": CLEAN, "tools": None}, {"turns": turns, "tools": tools}])
    return read_documents("a.jsonl", messages="turns", tools="tools")[1]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_conversation(form):
    assert read(FORMS[form]).messages == CLEAN


@pytest.mark.parametrize("tools", [[TOOL], json.dumps([TOOL]), [{"type": "function", "function": TOOL}]])
def test_each_form_of_tools_gives_the_same_list(tools):
    assert read(CLEAN, tools).tools == [{"type": "function", "function": TOOL}]


@pytest.mark.parametrize("tools", [None, "", "[]", []])
def test_an_empty_list_of_tools_is_none(tools):
    assert read(CLEAN, tools).tools is None


@pytest.mark.parametrize("result", [[], [{"value": "2"}, {"value": "1"}], [{"type": "text", "text": "a", "url": "b"}]])
def test_a_result_that_only_looks_like_text_parts_is_kept_whole(result):
    assert json.loads(read([{"role": "tool", "content": result}]).text) == result


def test_numbers_in_a_call_keep_their_spelling():
    call = '{"name": "f", "arguments": {"a": 19.90, "b": [1e3]}}'
    assert read([{"from": "function_call", "value": call}]).text == 'f({"a": 19.90, "b": [1e3]})'


def test_arrows_padding_is_removed_from_what_a_transform_or_format_passes_on():
    pq.write_table(pa.table({"given": [{"a": 1}, {"b": 2}]}), "a.parquet")
    turn = "{'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': row['given']}]}"
    Path("rows.py").write_text(f"def f(row): return [{turn}]")
    assert read_documents("a.parquet", transform="rows.py:f")[0].text == 'f({"a": 1})'
    assert read_documents("a.parquet", format="{given}")[0] == '{"a": 1}'


def test_arrows_padding_adds_no_arguments_of_other_rows():
    calls = [{"name": "f", "arguments": arguments} for arguments in ({"a": 1}, {"b": "x"})]
    turns = [[CLEAN[1], {"role": "assistant", "tool_calls": [call]}] for call in calls]
    pq.write_table(pa.table({"turns": turns}), "a.parquet")
    assert [
        each.messages[1]["tool_calls"][0]["function"] for each in read_documents("a.parquet", messages="turns")
    ] == calls


@pytest.mark.parametrize(
    ("turns", "words"),
    [
        ([CLEAN[1], {"from": "bing", "value": "a"}], "turn 2: unknown role 'bing'"),
        ([{"speaker": "user", "content": "a"}], "turn 1: it has nothing under `role` or `from`"),
        ([{"role": "user", "text": "a"}], "turn 1: it has nothing under `content` or `value`"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], "turn 1: its content must be text or a list of text"),
        ([{"role": "user", "tool_calls": [CALL]}], "turn 1: only the assistant can call a tool"),
        (
            [{"from": "function_call", "value": "f(1)"}],
            r"turn 1: the tool call is the text 'f\(1\)', which is not JSON",
        ),
        (calling(tool_calls=[{"name": "f", "args": {}}]), "turn 3: the call of 'f' has the key 'args'"),
        (["Hello", "Hi"], "turn 1: a turn is the text 'Hello'"),
        ({"role": "user"}, "a conversation must be a list of turns"),
    ],
)
def test_a_turn_that_cannot_be_understood_is_named_with_its_row(turns, words):
    with pytest.raises(UserError, match=f"a.jsonl, line 2: {words}"):
        read(turns)
