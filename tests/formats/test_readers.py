"""Documents in every format, as people and their programs save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import resource
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from splade_os.errors import InputError
from splade_os.formats.documents import to_document
from splade_os.formats.files import zstd
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.readers.text import MAX_RECORD_CHARACTERS
from tests.support.indexes import owned_index, read_jsonl, sources

RECORDS = [
    {"id": "007", "text": 'cats, "dogs"; café', "year": "2020"},
    {"id": "1e5", "text": "null", "year": "NA"},
    {"id": "NA", "text": "two\nlines\twith a tab", "year": "1"},
    {"id": "1234567890123456789", "text": "NA", "year": "0"},
]
HITS = [
    {"_index": "old", "_id": r["id"], "_score": 1, "_source": {"text": r["text"], "year": r["year"]}} for r in RECORDS
]
CODECS = {"gz": gzip, "xz": lzma, "bz2": bz2, "zst": zstd}


def table(records=RECORDS, header=str, **dialect):
    writer = csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect)
    writer.writerows([map(header, records[0]), *(map(record.get, records[0]) for record in records)])
    return text.getvalue()


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def read(folder, name, content, **layout):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(RecordReader([folder / name], **layout))


def plain(records):
    return [{"id": document.id, **document.fields} for document in map(to_document, records)]


FILES = {
    "a.jsonl": lines(RECORDS),
    "array.json": json.dumps(RECORDS),
    "pretty.json": json.dumps(RECORDS, indent=2),
    "jq.json": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "hits.ndjson": lines(HITS),
    "response.json": json.dumps({"took": 1, "hits": {"total": 4, "hits": HITS}}, indent=1),
    "no-suffix": lines(RECORDS),
    "a.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "pipes.csv": table(delimiter="|"),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "UPPER.CSV": table(header=str.upper),
    "capitals.csv": table(header=str.title),
    "title.csv": "Export of March, 2024\n,,\n" + table(),
    "excel.csv": "sep=;\n" + table(delimiter=";") + ";;\n;;\n",
    "joined.csv": table(RECORDS[:2]) + table(RECORDS[2:]),
    "a.tsv": table(delimiter="\t"),
    "excel.txt": table(delimiter="\t"),
    "misnamed.csv": table(delimiter="\t"),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("saving", [str, lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n\r\n"])
def test_every_form_gives_the_same_records(tmp_path, name, saving):
    assert plain(read(tmp_path, name, saving(FILES[name]))) == RECORDS


@pytest.mark.parametrize("codec", CODECS)
def test_archives_whole_and_cut_short(tmp_path, codec):
    packed = CODECS[codec].compress(table().encode())
    assert read(tmp_path, f"a.csv.{codec}", packed) == RECORDS
    for length in (0, len(packed) // 2, len(packed) - 1):
        with pytest.raises(InputError, match="cut short"):
            read(tmp_path, f"a.csv.{codec}", packed[:length])


def test_parquet(tmp_path):
    frame = pd.DataFrame(RECORDS, index=[5, 6, 7, 9]).assign(vector=[{"a": 1.0}, {"b": 2.0}, None, None])
    packed = frame.to_parquet()
    assert read(tmp_path, "a.parquet", packed) == [
        RECORDS[0] | {"vector": {"a": 1.0}},
        RECORDS[1] | {"vector": {"b": 2.0}},
        *RECORDS[2:],
    ]
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, "a.parquet", packed[:-9])


def test_ms_marco_has_no_header_and_bare_quotes(tmp_path):
    texts = ['"An open quote', "text", 'he said "no"', '"Whole, in quotes"', 'closes here"', '"Both" ends "x"']
    content = "".join(f"{at}\t{text}\n" for at, text in enumerate(texts))
    assert read(tmp_path, "collection.tsv", content) == [{"id": str(at), "text": t} for at, t in enumerate(texts)]
    assert read(tmp_path, "short.tsv", "a\tred cats\nb\tdogs\n")[0] == {"id": "a", "text": "red cats"}
    late = "".join(f"d{at}\tplain words\n" for at in range(9000)) + '1\t"open\n2\tmiddle\n3\tclosed"\n'
    assert [record["text"] for record in read(tmp_path, "late.tsv", late)[9000:]] == ['"open', "middle", 'closed"']


def test_json_numbers_stay_as_typed_in_an_id(tmp_path):
    typed = ["1e5", "1.10", "1.1", "1234567890123456789012", "100000"]
    content = [f'{{"id": {each}, "text": "a"}}' for each in typed]
    for name, text in {"a.jsonl": "\n".join(content), "a.json": f"[{','.join(content)}]"}.items():
        assert [record["id"] for record in plain(read(tmp_path, name, text))] == typed


def test_folders_and_patterns(tmp_path):
    for name in ("notes/a.txt", "notes/deep/a.txt", "notes/b.md", "notes/.hidden.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"id,text\n{name}")
    assert [record["id"] for record in RecordReader(["notes"])] == ["a.txt", "b.md", "deep/a.txt"]
    assert list(RecordReader(["notes/*.md"])) == [{"id": "notes/b.md", "text": "id,text\nnotes/b.md"}]
    (tmp_path / "parts").mkdir()
    for at, record in enumerate(RECORDS):
        (tmp_path / f"parts/{at}.jsonl").write_text(lines([record]))
    assert list(RecordReader(["parts"])) == list(RecordReader(["parts/[01].jsonl", "parts/[23]*"])) == RECORDS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'{"id": "1", "text": "a"}\n\n{"id": \n{"id": "2", "text": "b"}'),
        ("a.jsonl", b'{"id": "1", "text": "a"}\n\n{"text": "caf\xe9"}\n{"id": "2", "text": "b"}'),
        ("a.jsonl", b'{"id": "1", "text": "a"}\n\n{"a":' + b"[" * 150 + b"]" * 150 + b'}\n{"id": "2", "text": "b"}'),
        ("a.jsonl", b'{"id": "1", "text": "a"}\n\n{"a":' + b"[" * 100_000 + b'\n{"id": "2", "text": "b"}'),
        ("a.json", b'[{"id": "1", "text": "a"},\n\n7,\n{"id": "2", "text": "b"}]'),
        ("a.csv", b"id,text\n1,a\n9,too,many\n2,b"),
        ("a.csv", b"id,text\n1,a\n9\n2,b"),
        ("a.csv", b'id,text\n1,a\n9,"never closed\n2,b'),
        ("a.csv", b'id,text\n1,a\n9,"closed late\n2,"b"'),
    ],
    ids=range(9),
)
def test_a_broken_line_is_named_and_the_rest_goes_on(tmp_path, name, content):
    first, broken, last = read(tmp_path, name, content)
    assert (first, last) == ({"id": "1", "text": "a"}, {"id": "2", "text": "b"})
    assert f"{name}, line 3" in broken["_error"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_names_its_option(cli, toy, tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(table().encode(encoding))
    assert "--encoding" in cli("encode", "a.csv", "-o", "out.jsonl", "--model", toy, status=1)
    cli("encode", "a.csv", "-o", "out.jsonl", "--model", toy, "--encoding", encoding)
    assert [record["text"] for record in read_jsonl(tmp_path / "out.jsonl")] == [record["text"] for record in RECORDS]


@pytest.mark.parametrize(
    ("name", "content", "message", "options"),
    [
        ("a.csv", "sku,blurb\n1,cats\n", "Fields found: blurb, sku", ["--text-field", "BLURB"]),
        ("a.tsv", "NA\tcats\n007\tdogs\n", "--columns", ["--columns", "id,text"]),
        ("a.csv", "id^text\n1^cats\n", "--delimiter", ["--delimiter", "^"]),
        ("a.tsv", "1\t2020\tcats\n", "--columns", ["--columns", "id,year,text"]),
        ("a.json", '[{"text": "cats"},\n{"text": "do', "line 2: the JSON is broken or cut short", None),
        ("a.json", '[{"text": "cats"}', "cut short", None),
        ("a.csv", "id,text,text\n1,a,b\n", "two columns are named 'text'", None),
        ("a.xml", "<feed><entry>cats</entry></feed>", "it is XML", None),
        ("a.xlsx", "PK", "save it as CSV", None),
    ],
)
def test_a_refusal_names_what_settles_it(cli, toy, tmp_path, name, content, message, options):
    (tmp_path / name).write_text(content)
    assert message in cli("encode", name, "-o", "out.jsonl", "--model", toy, status=1)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    if options:
        cli("encode", name, "-o", "out.jsonl", "--model", toy, *options)
        assert "cats" in read_jsonl(tmp_path / "out.jsonl")[0]["vector"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", '{"text": "'), ("a.json", '[{"text": "'), ("a.csv", "id,text\n1,")]
)
def test_a_huge_record_is_refused_under_a_memory_cap(tmp_path, name, start):
    block = zstd.compress(b"a" * MAX_RECORD_CHARACTERS)
    (tmp_path / f"{name}.zst").write_bytes(zstd.compress(start.encode()) + block * 100)
    script = f"from splade_os.formats.readers.records import RecordReader; list(RecordReader(['{name}.zst']))"
    result = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2),
    )
    assert "the record has more than 67,108,864 characters" in result.stderr.splitlines()[-1]


@pytest.mark.one_server
def test_a_table_on_stdin_takes_the_spelling_of_the_index(cli, client, name, toy):
    owned_index(client, name, {}, {"properties": {"productName": {"type": "text"}, "Year": {"type": "integer"}}})
    content = "SKU;PRODUCTNAME;YEAR\n007;cats;2020\n7;dogs;\n007;taxes;2021\n"
    options = ["--model", toy, "--text-field", "productName", "--id-field", "sku"]
    assert "Repeated ids: '007'" in cli("index", name, "-", *options, stdin=content)
    stored = {key: (source["productName"], source.get("Year")) for key, source in sources(client, name).items()}
    assert stored == {"007": ("taxes", "2021"), "7": ("dogs", None)}


_CELLS = st.text(st.sampled_from('ab 1,;"\t\n\\é猫{|'), min_size=1).filter(str.strip)
_RECORDS = st.lists(st.fixed_dictionaries({"id": _CELLS, "text": _CELLS, "other": _CELLS}), min_size=1, max_size=8)


@given(_RECORDS, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_table_that_the_csv_module_writes_is_read_back(tmp_path_factory, records, delimiter, quoting):
    # In TSV, a quoted cell that holds a whole row cannot be told from two stray quotes.
    assume(delimiter != "\t" or not any(re.search(r"\n.*\t.*\t", cell) for row in records for cell in row.values()))
    content = table(records, delimiter=delimiter, quoting=quoting)
    assert read(tmp_path_factory.getbasetemp(), "any.csv", content) == records


_VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda each: st.lists(each) | st.dictionaries(st.text(), each)
)


@given(st.lists(st.fixed_dictionaries({"id": st.text(), "value": _VALUES}), max_size=5), st.sampled_from([None, 1]))
def test_any_json_is_read_back(tmp_path_factory, records, indent):
    folder = tmp_path_factory.getbasetemp()
    assert read(folder, "any.jsonl", lines(records)) == read(folder, "any.json", json.dumps(records, indent=indent))
    assert read(folder, "any.jsonl", lines(records)) == records


def test_an_array_larger_than_any_buffer(tmp_path):
    records = [{"id": at, "text": "é\\" * (at % 7) * 30_000, "n": [1.5] * at} for at in range(30)]
    assert read(tmp_path, "a.json", json.dumps(records)) == records


@given(st.binary(max_size=60) | _CELLS.map(str.encode), st.sampled_from(["a.csv", "a.tsv", "a.json", "a.txt", "a"]))
def test_any_bytes_give_records_or_a_clear_error(tmp_path_factory, content, name):
    try:
        assert all(isinstance(record, dict) for record in read(tmp_path_factory.getbasetemp(), name, content))
    except InputError as error:
        assert name in str(error)
