"""Long documents with judged paragraphs: the Wikipedia articles behind SQuAD's training questions."""

import random
from collections import defaultdict
from typing import NamedTuple

from benchmarks.common import DATA
from splade_os import RecordReader, read_qrels, read_queries


class Question(NamedTuple):
    text: str
    article: str
    # Where the paragraph that answers it stands in the article's text.
    start: int
    end: int


def articles_and_questions(half=0, count=1000):
    """Every other title, in alphabetical order. Half 0 is for reports, and half 1 for choosing settings."""
    paragraphs = defaultdict(list)
    for record in RecordReader([DATA / "data/passages"]):
        if record["_id"].startswith("squad-"):
            paragraphs[record["title"]].append(record)
    articles, places = [], {}
    for title in sorted(paragraphs)[half::2]:
        ordered, at = sorted(paragraphs[title], key=lambda each: int(each["_id"].rpartition("p")[2])), 0
        for paragraph in ordered:
            places[paragraph["_id"]] = title, at, at + len(paragraph["text"])
            at += len(paragraph["text"]) + 2
        articles.append({"id": title, "title": title, "text": "\n\n".join(each["text"] for each in ordered)})
    texts = read_queries(DATA / "data/squad/queries.jsonl.gz")
    judged = [(key, next(iter(grades))) for key, grades in read_qrels(DATA / "data/squad/qrels/train.tsv.gz").items()]
    questions = [Question(texts[key], *places[paragraph]) for key, paragraph in judged if paragraph in places]
    return articles, random.Random(0).sample(questions, count)
