import gzip

import pytest

from splade_os.errors import InputError
from splade_os.formats.documents import field_names, text_of, to_document, usual_text_fields
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.readers.records import RecordReader


def saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "query-id\tcorpus-id\tscore\n007\td1\t2\n8\tNA\t0\n",
        "Query ID\tCorpus ID\tScore\n007\td1\t2\n8\tNA\t0\n",
        "007 0 d1 2\r\n\r\n8 Q0 NA 0",
        "\ufeffJudgments of 2020\n\nScore;Query ID;Doc_ID;Note\n2,0;007;d1;\n;;;\n0;8;NA;unsure\n",
        '"007","d1","2"\n"8","NA","0"\n',
    ],
)
def test_judgments_as_people_save_them(tmp_path, text):
    assert read_qrels(saved(tmp_path, "qrels.tsv", text)) == {"007": {"d1": 2}, "8": {"NA": 0}}


@pytest.mark.parametrize("text", ["q1\td1\tn/a\nq2\td2\t1\n", "qid\tdocid\tscore\nq1\td1\t0.5.1\n"])
def test_a_bad_grade_is_never_passed_over(tmp_path, text):
    with pytest.raises(InputError, match=r"line \d"):
        read_qrels(saved(tmp_path, "qrels.tsv", text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.tsv", '007\t"cats" or dogs, really\r\n8\tnull\r\n'),
        ("q.csv", 'Text,ID\n"""cats"" or dogs, really",007\n\nnull,8\n'),
        ("q.tsv", 'My queries\n007;"""cats"" or dogs, really"\n8;null\n'),
        ("q.jsonl", '{"ID": "007", "Text": "\\"cats\\" or dogs, really"}\n\n{"_id": 8, "query": "null"}\n'),
    ],
)
def test_queries_as_people_save_them(tmp_path, name, text):
    assert read_queries(saved(tmp_path, name, text)) == {"007": '"cats" or dogs, really', "8": "null"}


def test_a_beir_folder_never_gives_its_test_split_for_training(tmp_path):
    (tmp_path / "qrels").mkdir()
    saved(tmp_path, "qrels/test.tsv", "q1\td1\t1\n")
    assert read_qrels(tmp_path) == {"q1": {"d1": 1}}
    with pytest.raises(InputError, match=r"train\.tsv"):
        read_qrels(tmp_path, "train")


def test_a_text_is_never_taken_for_an_id(tmp_path):
    with pytest.raises(InputError, match="add one: id, text"):
        read_queries(saved(tmp_path, "q.tsv", "how bees fly\t12\nwhat cats eat\t7\n"))


def test_a_query_log_has_one_bare_query_a_line(tmp_path):
    assert list(read_queries(saved(tmp_path, "log.txt", "flights to paris, france\ncats\n")).values()) == [
        "flights to paris, france",
        "cats",
    ]


def test_the_usual_field_names_are_known_in_any_case():
    record = {"Id": 12345678901234567890123, "TITLE": "cats", "Body": "dogs"}
    document = to_document(record)
    assert document.id == "12345678901234567890123"
    assert text_of(document.fields, usual_text_fields(field_names([record]))) == "cats dogs"


def test_a_truncated_archive_is_an_error(tmp_path):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(b'{"id": 1, "text": "cats"}\n' * 1000)[:-10])
    with pytest.raises(InputError, match="cut short"):
        list(RecordReader([tmp_path / "in.jsonl.gz"]))
