"""Files in the forms that search teams have: topics, collections, judgments, logs and bulk requests."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

import ir_measures
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splade_os import RecordReader, SparseIndex, read_qrels, read_queries
from splade_os.errors import InputError
from splade_os.evaluation.measures import parse_measures, per_query
from splade_os.formats.documents import to_document
from splade_os.formats.judgments import judged_queries
from tests.support.indexes import own_fields, sources
from tests.support.shared import shared

TWO = {"1": "steel kettle", "2": "walking boots"}


def saved(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode())
    return name


def documents(*paths):
    return {each.id: each.fields for each in map(to_document, RecordReader(paths))}


@pytest.mark.parametrize(
    "topics",
    [
        "<top>\n<head> Tipster\n<num> Number: 001\n<title> Topic: steel\n kettle\n\n<desc> Description:\nNo.\n</top>\n"
        "<TOP><NUM>002</NUM><TITLE>walking boots</TITLE></TOP>",
        '<?xml version="1.0"?>\n<topics task="x"><topic number="1"><query>steel kettle</query><question>No</question>'
        '</topic>\n<topic number="2" type="faceted"><description>No</description>\n<query><![CDATA[walking boots]]>'
        '</query><subtopic number="9">No</subtopic></topic></topics>',
        "Track of 2011\n<top><num> Number: MB001 </num><query> steel kettle </query></top>\n"
        "<top><num>2</num><EN-title>walking boots</EN-title></top>",
        '<topics>\n<topic number="1">steel kettle</topic>\n<topic>\n<number>2</number><title>walking&#32;boots</title>'
        "</topic></topics>",
    ],
)
@pytest.mark.parametrize("name", ["topics.txt", "topics.301-350"])
def test_trec_topics(name, topics):
    assert read_queries(saved(name, topics)) == TWO


@pytest.mark.parametrize("broken", ["<top><num>1<desc></top>", "<top><num>1<title>a\n<top><num>2<title>b</top>"])
def test_a_broken_topic_stops_the_reading(broken):
    with pytest.raises(InputError, match="line 1: a topic needs"):
        read_queries(saved("topics", broken))


def test_trec_collections_also_in_a_folder_of_texts():
    news = "<DOC>\n<DOCNO> A-1 </DOCNO>\n<DATE>1</DATE><HEADLINE><P>Oak</P></HEADLINE>\n<TEXT>\nR&amp;D,\n1 < 2.\n\nEnd"
    news += "</TEXT>\n</DOC><doc><docno>A-2</docno><text>Two</text></doc>\n"
    web = "<DOC><DOCNO>W</DOCNO><DOCHDR>http://a 200</DOCHDR><html><title>T</title><script>x</script>Page</html></DOC>"
    saved("all/news.txt", news), saved("all/web.txt", web), saved("all/note.txt", "Dear all,\nthanks, again")
    assert documents("all") == {
        "A-1": {"title": "Oak", "text": "R&D, 1 < 2.\n\nEnd"},
        "A-2": {"text": "Two"},
        "W": {"title": "T", "text": "Page"},
        "note.txt": {"text": "Dear all,\nthanks, again"},
    }
    errors = [each.get("_error", "") for each in RecordReader([saved("cut", f"{web}\n<DOC>x</DOC>\n<DOC><DOCNO>1")])]
    assert errors[0] == "" and "line 2: this <DOC> has no <DOCNO>" in errors[1] and "not closed" in errors[2]
    with pytest.raises(InputError, match="TREC's topics for queries"):
        read_queries("all/news.txt")


@pytest.mark.parametrize("table", ["id,text\n1,a b\n2,c", "ID; Text\n1; a b\n2; c", "1,a b\n2,c", "1\ta b\n2\tc"])
def test_a_table_saved_as_text_is_a_table(table):
    assert documents(saved("table.txt", table)) == {"1": {"text": "a b"}, "2": {"text": "c"}}


@pytest.mark.parametrize("prose", ["Hello, world\nBye, now", "text\nis all", "<p>A page</p>", "1,000 bees\nfly\nhome"])
def test_prose_stays_one_document(prose):
    assert documents(saved("a.txt", prose)) == {"a.txt": {"text": prose}}


@pytest.mark.parametrize("header", ["", "query\n"])
@pytest.mark.parametrize("mark", [", ", ",", "; ", "|"])
def test_a_query_log_keeps_its_commas(header, mark):
    log = [f"bergen{mark}norway", f"porto{mark}portugal"]
    assert list(read_queries(saved("log.txt", header + "\n".join(log))).values()) == log


def test_an_ambiguous_log_names_both_readings():
    for name, log in {"log.csv": "bergen, norway\nporto, portugal", "log.txt": "ps5, used\n1984, orwell"}.items():
        with pytest.raises(InputError, match="may be one query, or an id and a query"):
            read_queries(saved(name, log))
        assert list(read_queries(name, delimiter="tab").values()) == log.split("\n")
    assert read_queries("log.csv", delimiter=",") == {"bergen": "norway", "porto": "portugal"}


def test_line_numbers_never_stand_in_for_judged_ids_by_chance():
    queries = read_queries(saved("log.txt", "cats\ndogs\nbees\n"))
    with pytest.raises(InputError, match="by chance"):
        judged_queries(queries, {"2": {"a": 1}, "301": {"b": 1}})
    assert judged_queries(queries, {key: {"a": 1} for key in "123"}) == {"1": "cats", "2": "dogs", "3": "bees"}
    assert judged_queries(queries, {"dogs": {"a": 1}}) == {"dogs": "dogs"}
    assert judged_queries(TWO, {"002": {"a": 1}}) == {"002": "walking boots"}
    for by_id in ("q1,d,1\nq2,d,1\n", "query_id,doc_id,score\nkettle,d,1\n"):
        with pytest.raises(InputError, match="Give --queries"):
            judged_queries(None, read_qrels(saved("ids.csv", by_id)))


@pytest.mark.parametrize("length", [2, 100, 200, 1000])
def test_a_header_does_not_depend_on_later_rows(length, caplog):
    rows = [f"{'tent' if n < 60 else 'a two person tent'},d{n},{n % 4 if n else ''}" for n in range(length)]
    qrels = read_qrels(saved("quepid.csv", "\n".join(["query,docid,rating", *rows, "no hits,,"])))
    assert sum(map(len, qrels.values())) == length - 1
    assert "2 of the rows" in caplog.text


def test_quepids_detailed_export():
    export = "Team Name,Case ID,Query Text,Doc ID,Title,Score,Rating,release_date\nT,7,star wars,11,A,0.5,3,1977\n"
    assert read_qrels(saved("detailed.csv", export)) == {"star wars": {"11": 3}}
    assert read_queries("detailed.csv") == {"star wars": "star wars"}
    with pytest.raises(InputError, match="add one"):
        read_qrels(saved("book.csv", "query,docid,Judge A,Judge B\nstar wars,11,1,0\n"))


def test_esci_has_its_queries_its_labels_and_its_splits():
    rows = [[n, "tent", 7, f"B{n}", label, "test"] for n, label in enumerate("ESCI")] + [
        [9, "pan", 8, "B", "E", "train"]
    ]
    columns = ["example_id", "query", "query_id", "product_id", "esci_label", "split"]
    pd.DataFrame(rows, columns=columns).to_parquet("examples.parquet")
    qrels = read_qrels("examples.parquet")
    assert qrels == {"7": {"B0": 3, "B1": 2, "B2": 1, "B3": 0}} and judged_queries(None, qrels) == {"7": "tent"}
    assert read_qrels("examples.parquet", "train") == {"8": {"B": 3}}
    assert read_queries("examples.parquet") == {"7": "tent", "8": "pan"}


def test_fractional_grades_are_scored_as_they_are():
    qrels, run = {"q": {"a": 0.4, "b": 2.5, "c": 0, "d": 1.5}}, {"q": {"c": 4.0, "a": 3.0, "d": 2.0, "b": 1.0}}
    scores = per_query(parse_measures(["nDCG@10", "RR@10", "RR(rel=2)@10"]), qrels, run)
    discounts = 1 / np.log2([2, 3, 4, 5])
    assert scores["nDCG@10"]["q"] == pytest.approx(discounts @ [0, 0.4, 1.5, 2.5] / (discounts @ [2.5, 1.5, 0.4, 0]))
    assert (scores["RR@10"]["q"], scores["RR(rel=2)@10"]["q"]) == (1 / 2, 1 / 4)
    with pytest.raises(InputError, match="needs whole grades"):
        per_query([ir_measures.nDCG(dcg="exp-log2") @ 10], qrels, run)


def test_a_bulk_file_accounts_for_every_action():
    lines = ['{"create": {"_id": 1.10, "_routing": "eu"}}', '{"id": 5, "text": "a"}', '{"delete": {"_id": "x"}}']
    lines += [
        '{"update": {"_id": "y"}}',
        '{"doc": {}}',
        '{"index": ',
        '{"text": "lost"}',
        '{"index": {}}',
        '{"text": "b"}',
    ]
    first, *failed, last = RecordReader([saved("a.ndjson", "\n".join(lines))])
    document = to_document(first)
    assert (document.id, document.routing, document.fields) == ("1.10", "eu", {"id": 5, "text": "a"})
    assert [each["_error"].split(":")[0] for each in failed] == [f"a.ndjson, line {n}" for n in (3, 4, 6, 7)]
    assert last == {"text": "b"}


@pytest.mark.one_server
def test_each_sample_gives_its_right_result(cli, client, name, monkeypatch):
    model, inputs = shared("models/splade-tiny"), shared("inputs")
    cli("index", name, inputs / "shop.jsonl", "--model", model)
    for queries, qrels in [
        ("topics.trec", "topics.qrels"),
        ("quepid.csv", "quepid.csv"),
        (None, "quepid.csv"),
        ("workbench-queries.json", "workbench-judgments.json"),
        (None, "workbench-judgments.json"),
        ("queries-contents.jsonl", "topics.qrels"),
        ("queries-contents.jsonl", "labels.csv"),
    ]:
        given_queries = ["--queries", inputs / queries] if queries else []
        scores = cli("evaluate", name, *given_queries, "--qrels", inputs / qrels, "--per-query", "each.csv", "--json")
        assert scores["sparse"]["nDCG@10"] == scores["sparse"]["RR@10"] == 1
        assert pd.read_csv("each.csv")["query"].nunique() == 2
    assert read_queries(inputs / "topics.trec") == TWO
    assert read_qrels(inputs / "labels.csv") == {"1": {"kettle": 2, "tent": 0}, "2": {"boots": 1}}
    assert read_qrels(inputs / "quepid.csv")["steel kettle"] == {"kettle": 3}
    assert list(read_queries(inputs / "query-log.txt").values()) == ["bergen, norway", "porto, portugal"]
    assert documents(inputs / "documents.trec.txt") == {
        "D-1": {"text": "A steel kettle."},
        "D-2": {"text": "A green tent."},
    }
    assert [each["title"] for each in documents(inputs / "table.txt").values()] == ["Kettle", "Tent"]
    assert "none of the judged" in cli("evaluate", name, "--qrels", saved("other.csv", "a tent,sku-1,1"), status=1)
    assert cli("mine", name, "--qrels", inputs / "quepid.csv", "--mode", "sparse", "-o", "t.jsonl", "--json")["triples"]

    cli("index", f"{name}-bulk", inputs / "shop.bulk.ndjson", "--model", model)
    hits = client.search(index=f"{name}-bulk")["hits"]["hits"]
    assert {hit["_id"]: hit.get("_routing") for hit in hits} == {"kettle": None, "tent": "eu"}
    assert own_fields(hits[0]["_source"]).keys() == {"text"}
    cli("index", f"{name}-ready", inputs / "indices-values.jsonl", "--model", model)
    assert sources(client, f"{name}-ready")["1"]["splade"] == {"bees": 1.5, "pollen": 0.7}
    index = SparseIndex.open(client, f"{name}-ready")
    assert index.search({"indices": np.array([13734]), "values": np.array([2.0])})[0].score == 3
    assert "as many values" in index.add([{"id": 2, "vector": {"indices": [1, 2], "values": [1.0]}}]).failures[0].reason


def table(rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


_WORDS = st.lists(st.text('abé猫1,;"<&|', min_size=1, max_size=5), min_size=1, max_size=3)
_TEXTS = _WORDS.map(lambda words: f"x{' '.join(words)} z")
_IDS = st.from_regex(r"[a-c]?[1-9][0-9a-c-]{0,3}", fullmatch=True)
_DELIMITERS = st.sampled_from(",;\t|")


@settings(max_examples=60)
@given(st.dictionaries(_IDS, _TEXTS, min_size=2, max_size=6), _DELIMITERS)
def test_documents_and_queries_in_every_form_are_read_back(texts, delimiter):
    pairs, records = list(texts.items()), [{"id": key, "text": text} for key, text in texts.items()]
    both = {
        "a.csv": table([("ID", "Text"), *pairs], delimiter),
        "a.txt": table([("id", "text"), *pairs], delimiter, csv.QUOTE_ALL),
        "bare.tsv": "".join(f"{key}\t{text}\n" for key, text in pairs),
        "a.jsonl": json_lines(records),
        "a.json": json.dumps(records, indent=1),
    }
    of_documents = {
        "bulk.ndjson": json_lines(line for key, text in pairs for line in ({"index": {"_id": key}}, {"text": text})),
        "trec.txt": "".join(
            f"<DOC>\n<DOCNO>{key}</DOCNO>\n<TEXT>\n{escape(text)}\n</TEXT>\n</DOC>\n" for key, text in pairs
        ),
    }
    of_queries = {
        "topics": "".join(f"<top>\n<num> Number: {key}\n<title> {escape(text)}\n</top>\n" for key, text in pairs),
        "t.xml": "".join(f'<topic number="{key}"><query>{escape(text)}</query></topic>' for key, text in pairs),
        "anserini.jsonl": json_lines({"id": key, "contents": text} for key, text in pairs),
        "wands.csv": table([("query_id", "query", "query_class"), *((*pair, "c") for pair in pairs)], delimiter),
    }
    pd.DataFrame(records).to_parquet("a.parquet")
    for name in ["a.parquet", *(saved(*file) for file in (both | of_documents).items())]:
        assert documents(name) == {key: {"text": text} for key, text in pairs}, name
    for name in ["a.parquet", *(saved(*file) for file in (both | of_queries).items())]:
        assert read_queries(name) == texts, name
    log = list(texts.values())
    query_set = json.dumps({"querySetQueries": [{"queryText": text} for text in log]}, indent=2)
    assert list(read_queries(saved("set.json", query_set))) == list(dict.fromkeys(log))
    assert list(read_queries(saved("log.txt", "\n".join(["query", *log]))).values()) == log


_GRADES = st.integers(-1, 4) | st.integers(1, 999).map(lambda thousandths: thousandths / 1000)


@settings(max_examples=60)
@given(st.dictionaries(_IDS, st.dictionaries(_IDS, _GRADES, min_size=1), min_size=1), _TEXTS, _DELIMITERS, st.data())
def test_judgments_in_every_form_are_read_back(qrels, words, delimiter, data):
    rows = [(query, document, grade) for query, grades in qrels.items() for document, grade in grades.items()]
    by_id = {
        "beir.tsv": table([("query-id", "corpus-id", "score"), *rows], delimiter),
        "bare.csv": table(rows, delimiter),
        "trec.txt": "".join(f"{query} 0 {document} {grade}\n" for query, document, grade in rows),
        "a.jsonl": json_lines({"qid": query, "doc_id": key, "relevance": grade} for query, key, grade in rows),
    }
    for file in by_id.items():
        assert read_qrels(saved(*file)) == qrels, file[0]

    texts = {f"{words} {query}": grades for query, grades in qrels.items()}
    rated = [(f"{words} {query}", document, grade) for query, document, grade in rows]
    lists = [
        {"query": text, "ratings": [{"docId": key, "rating": f"{grade:.3f}"} for key, grade in grades.items()]}
        for text, grades in texts.items()
    ]
    by_text = {
        "quepid.csv": table([("query", "docid", "rating"), (words, "unrated", ""), *rated], delimiter),
        "workbench.json": json.dumps({"judgmentRatings": lists}, indent=2),
        "response.json": json.dumps({"hits": {"hits": [{"_id": "x", "_source": {"judgmentRatings": lists}}]}}),
    }
    for file in by_text.items():
        assert read_qrels(saved(*file)) == texts, file[0]
        assert judged_queries(None, read_qrels(file[0])) == {text: text for text in texts}

    for scale in ({"Irrelevant": 0, "Partial": 1, "Exact": 2}, {"I": 0, "C": 1, "S": 2, "E": 3}):
        labelled = [(query, key, data.draw(st.sampled_from(list(scale)))) for query, key, _ in rows]
        content = table(
            [("id", "query_id", "product_id", "label"), *((n, *r) for n, r in enumerate(labelled))], delimiter
        )
        read = read_qrels(saved("labels.csv", content))
        assert [read[query][key] for query, key, _ in labelled] == [scale[label] for _, _, label in labelled]
