import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import tracemalloc

import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import warpsmith as ws
from support.data import (
    PROSE,
    lines,
    turns,
    write,
)
from support.training import TEXT
from warpsmith.train import tokenize
from warpsmith.train.data import formats, records
from warpsmith.train.data.files import DataFiles
from warpsmith.train.data.records import Conversation, Passage, PromptedText, Tokenized, bytes_of

LINE = json.dumps({"id": 1, "text": TEXT.decode()}).encode()
TEXTS = ["007", "NA", 'Say "café", then;\nstop.\t]', " null "]
ROWS = [{"id": at, "text": text} for at, text in enumerate(TEXTS)]


def read(folder, files, **options):
    return [record for _, record in DataFiles(write(folder, files), **options).records()]


def table(rows, save=parquet.write_table):
    file = io.BytesIO()
    save(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def arrow_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, 3)


def spreadsheet(**dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([("id", "text"), *enumerate(TEXTS), ("", "")])
    return file.getvalue()


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


def tar():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows é.txt", b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n")),
        ("text.txt.gz", gzip.compress(TEXT)),
        ("TEXT.XZ", lzma.compress(TEXT)),
        ("text.bz2", bz2.compress(TEXT)),
        ("windows.jsonl", b"\xef\xbb\xbf\r\n" + LINE.replace(b"\\n", b"\\r\\n") + b'\r\n{"text": null}\r\n \r\n'),
        ("lines.json.gz", gzip.compress(LINE)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("characters", [1, 7, 2**16])
def test_other_ways_of_saving_give_the_same_document(tmp_path, monkeypatch, name, content, characters):
    monkeypatch.setattr(records, "_PASSAGE_CHARACTERS", characters)
    read = list(DataFiles(write(tmp_path, {name: content}), joined=True).passages())
    assert bytes_of("".join(passage.text for passage in read)) == TEXT
    assert [passage.last for passage in read] == [False] * (len(read) - 1) + [True]


def test_utf_16_with_no_mark_is_pointed_out(tmp_path):
    (tmp_path / "wide.txt").write_bytes("plain words".encode("utf-16-le"))
    with pytest.warns(ws.TextWarning, match="UTF-16"):
        DataFiles([tmp_path / "wide.txt"], joined=True).survey()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wide.txt": TEXT.decode().encode("utf-16")}, "save it as UTF-8"),
        ({"plain.xz": TEXT}, "cannot read .*plain.xz"),
        ({"all.tar.gz": tar()}, "is a tar archive"),
        ({"a.jsonl": LINE + b"\n" + LINE[:20]}, "a.jsonl, line 2 is not JSON"),
        ({"a.jsonl": b"[" * 100000}, "line 1 is not JSON"),
        ({"a.json": b'["a"]'}, "line 1 is not an object"),
        ({"a.jsonl": b'{"content": "a"}'}, r"no 'text'; give --field one of \['content'\]"),
        ({"a.jsonl": b'{"text": 3}'}, "must be a string"),
        ({"a.jsonl": b'{"text": ""}'}, "a.jsonl is empty"),
        ({"a.txt": TEXT, "a.bin": b"ab"}, "a.bin holds tokens and .*a.txt holds text"),
        ({"a.bin": b"ab"}, "no tokenizer.json beside it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_named_and_leaves_nothing(tmp_path, files, message):
    with pytest.raises(ws.InputError, match=message):
        tokenize(write(tmp_path, files), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("a.parquet", table([*ROWS, {"id": 9}]), None),
        ("a.arrow", table(ROWS, arrow_stream), None),
        ("a.feather", table(ROWS, feather.write_feather), None),
        ("a.csv", "\ufeff" + spreadsheet(), None),
        ("a.csv", spreadsheet(delimiter=";").encode("cp1252"), "cp1252"),
        ("a.tsv", spreadsheet(delimiter="\t").encode("utf-16"), "utf-16"),
        ("a.csv", "sep=;\n" + spreadsheet(delimiter=";").replace("text", " Text") + "  \n", None),
        ("a.csv", ("\ufeff" + spreadsheet()).encode("utf-16-be"), "utf-16-be"),
        ("a.csv.zst", zstd(spreadsheet()), None),
        ("a.json", json.dumps(ROWS, indent=2), None),
        ("a.json", json.dumps(ROWS, ensure_ascii=False).encode("utf-16"), "utf-16"),
        ("a.json", "\ufeff" + "".join(json.dumps(row, indent=1) for row in ROWS), "utf8"),
        ("a.jsonl.zst", zstd(lines(*ROWS[:2])) + zstd(lines(*ROWS[2:])), None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
@pytest.mark.parametrize("joined", [False, True])
def test_every_format_gives_the_same_records_and_digest(tmp_path, monkeypatch, name, content, encoding, joined):
    monkeypatch.setattr(formats, "_READ_CHARACTERS", 3)
    assert read(tmp_path, {name: content}, encoding=encoding, joined=joined) == [Passage(text, True) for text in TEXTS]
    (plain,) = DataFiles(write(tmp_path, {"plain.jsonl": lines(*ROWS)})).survey()
    assert DataFiles([tmp_path / name], encoding=encoding, joined=joined).survey()[0].sha256 == plain.sha256


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "a.txt is not UTF-8 text.*--encoding"),
        ("a.jsonl", '{"text": "café"}'.encode("cp1252"), "--encoding"),
        ("a.csv", "text\ncafé".encode("cp1252"), "--encoding"),
        ("a.txt", "plain".encode("utf-16-le"), "zero bytes.*--encoding"),
        ("a.txt", "plain".encode("utf-16"), "UTF-16.*--encoding"),
        ("a.txt.zst", zstd(PROSE)[:-9], "cannot read .*a.txt.zst"),
        ("a.parquet", table(ROWS)[:-9], "a.parquet cannot be read as Parquet"),
        ("a.arrow", table(ROWS, arrow_stream)[:-30], "a.arrow"),
        ("a.parquet", table([{"body": "a"}]), r"row 1: it has no 'text'.*\['body'\]"),
        ("a.csv", "text\none, two", "a.csv cannot be read as CSV"),
        ("a.csv", 'id,text\n1,"one\n2,two\n', "a.csv.*quot"),
        ("a.csv", "id, text\n1, one", "a space after each ','"),
        ("a.csv", 'id, text\n1, "one"', "a space after each ','"),
        ("a.csv", 'id, text\n1,"one, two"\n2, three', "a space after each ','"),
        ("a.csv", "text,text\none,two", "2 columns named 'text'"),
        ("a.json", json.dumps(ROWS)[:-1], "line 1 is not JSON"),
        ("a.xlsx", "PK", "export it as CSV"),
        ("a.jsonl", lines(ROWS[0], {"messages": [{"role": "user"}]}), "line 2: a message needs 'role' and 'content'"),
        ("a.jsonl", lines({"messages": turns([{"type": "image"}])}), "content must be text"),
        ("a.jsonl", lines({"prompt": "a", "completion": None}), "'completion' is null"),
        ("a.jsonl", lines({"prompt": "a", "response": "b"}), r"one of \['prompt', 'response'\]"),
        ("a.jsonl", lines({"input_ids": [1, 2], "labels": [2, 3]}), "not shifted"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_models_bad_data_is_named(tmp_path, name, content, message):
    with pytest.raises(ws.InputError, match=message):
        read(tmp_path, {name: content})


def test_an_encoding_is_used_unless_a_mark_belies_it(tmp_path):
    for encoding in "utf-16-le", "utf-32-be", "utf-8":
        assert read(tmp_path, {"a": "\ufeffé\r\n".encode(encoding)}, encoding=encoding) == [Passage("é\n", True)]
    with pytest.raises(ws.InputError, match="has the mark of UTF-8"):
        read(tmp_path, {"a": "\ufeffé"}, encoding="cp1252")


@pytest.mark.parametrize("encoding", ["klingon", "hex", ""])
def test_an_unknown_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(ws.InputError, match="not one that Python knows"):
        read(tmp_path, {"a.txt": "a"}, encoding=encoding)


CHAT = [{"role": "system", "content": "Be brief."}, *turns("Hi\nthere", "Hello")]
SHARED = [{"from": "human", "value": "Hi\r\nthere"}, {"from": "gpt", "value": "Hello"}]
PARTS = [{"type": "text", "text": "Hi\n"}, {"type": "text", "text": "there"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines({"messages": CHAT, "prompt": "Hi", "text": "rendered for another model"})),
        ("a.jsonl", lines({"conversations": SHARED, "system": "Be brief."})),
        ("a.jsonl", lines({"messages": [CHAT[0], *turns(PARTS, "Hello")], "tools": None})),
        ("a.parquet", table([{"messages": CHAT}, {"messages": None}])),
        ("a.csv", 'messages\n"' + json.dumps(CHAT).replace('"', '""') + '"'),
        ("a.jsonl", lines({"prompt": CHAT[:2], "completion": CHAT[2:]})),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_every_form_of_a_conversation_gives_the_same(tmp_path, name, content):
    assert read(tmp_path, {name: content}) == [Conversation(CHAT, {}, [2])]


def test_arrow_adds_no_keys_to_tools_or_messages(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}
    rows = [{"messages": [*turns("Go"), call], "tools": [{"name": "f", "of": {name: "int"}}]} for name in "ab"]
    assert read(tmp_path, {"a.parquet": table(rows)}) == read(tmp_path, {"a.jsonl": lines(*rows)})


def test_records_say_what_counts(tmp_path):
    chat = turns("a", "b", "c", "d")
    given = [
        {"prompt": "Q", "completion": "A"},
        {"prompt": chat[:3], "completion": chat[3:]},
        {"messages": [chat[0], chat[1] | {"weight": 0}, *chat[2:]]},
        {"input_ids": [5, 6, 7, 0], "labels": [-100, 6, 7, 0], "attention_mask": [1, 1, 1, 0]},
    ]
    completion, answered, weighted, tokenized = read(tmp_path, {"a.jsonl": lines(*given)})
    assert completion == PromptedText("Q", "A") and answered.counted == weighted.counted == [3]
    assert tokenized == Tokenized([5, 6, 7], [False, True, True])


def test_a_json_array_is_never_read_whole(tmp_path):
    files = DataFiles(write(tmp_path, {"a.json": json.dumps([{"text": "word " * 2000}] * 1000)}))
    tracemalloc.start()
    count = sum(1 for _ in files.records())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000 and peak < 2**22


def test_json_and_maps_inside_a_table_are_read_as_they_were_given(tmp_path):
    tool = {"name": "heat", "properties": {"to": {"default": None}}, "units": {"to": "C"}}
    kind = pa.struct({"name": pa.string(), "properties": pa.string(), "units": pa.map_(pa.string(), pa.string())})
    tools = pa.array([[tool | {"properties": json.dumps(tool["properties"])}]], pa.list_(kind))
    as_json = pa.list_(pa.struct([each.with_type(pa.json_()) if each.name == "properties" else each for each in kind]))
    parquet.write_table(pa.table({"messages": [turns("a", "b")], "tools": tools.cast(as_json)}), tmp_path / "a.parquet")
    ((_, record),) = DataFiles([tmp_path / "a.parquet"]).records()
    assert record.variables == {"tools": [tool]}


def test_function_calls_in_the_older_form_are_tool_calls(tmp_path):
    function = {"name": "heat"}
    old = {"messages": [{"role": "assistant", "function_call": function}], "functions": [function]}
    tools = [{"type": "function", "function": function}]
    new = {"messages": [{"role": "assistant", "tool_calls": tools}], "tools": tools}
    first, second = read(tmp_path, {"a.jsonl": lines(old, new)})
    assert first == second
