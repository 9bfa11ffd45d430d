"""The paper's comparisons, far below its scale: from an untrained masked LM, on SQuAD's questions and paragraphs.

python -m benchmarks.paper [--steps N] [--batch-size N] [--jobs N]

It ranks by an exact sparse product, so that it runs on a GPU machine with no cluster. Run again, it resumes.
"""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import click
import ir_measures
import numpy as np
from matplotlib.figure import Figure
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.common import DATA, WORK, hardware, table
from splade_os import SpladeEncoder
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.runtime import Runtime, best_device, usable_cores
from splade_os.errors import TrainingError
from splade_os.evaluation.comparison import flops
from splade_os.formats.documents import text_of
from splade_os.formats.judgments import read_qrels, read_queries
from splade_os.formats.readers.records import RecordReader
from splade_os.streams import chunks
from splade_os.training.data.mining import mine
from splade_os.training.defaults import DEFAULT_TEACHER
from splade_os.training.engine.teacher import Teacher
from splade_os.training.pipelines import stages
from splade_os.training.train import train

SQUAD = DATA / "data/squad"
MEASURES = [ir_measures.RR @ 10, ir_measures.nDCG @ 10]
LAMBDAS = (1e-3, 1e-2, 1e-1)
MIDDLE = f"SPLADE-max, lambda {LAMBDAS[1]:g}"
DISTILLED, DISTILLED_LAMBDA = "DistilSPLADE-max", 0.1


class Matrix:
    """Stands in for an index when mining and evaluating."""

    name = "the matrix"

    def __init__(self, documents, weights, encode_queries):
        self._documents, self._ids = documents, np.array(list(documents))
        self._weights, self._encode = weights.T.tocsr(), encode_queries

    def texts(self, ids):
        return {key: self._documents[key] for key in ids}

    def search(self, queries, depth, mode=None):
        rankings = []
        for chunk in chunks(queries, 256):
            for scores in (self._encode(chunk) @ self._weights).toarray():
                best = np.argpartition(-scores, min(depth, len(scores) - 1))[:depth]
                rankings.append(self._ids[best[np.argsort(-scores[best])]].tolist())
        return rankings


def bm25(documents):
    words = CountVectorizer(dtype=np.float32)
    counts = words.fit_transform(documents.values()).tocoo()
    lengths, holders = np.bincount(counts.row, counts.data), np.bincount(counts.col)
    rarity = np.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
    counts.data *= rarity[counts.col] / (counts.data + 1.2 * (0.25 + 0.75 * lengths[counts.row] / lengths.mean()))
    return Matrix(documents, counts, words.transform)


def sparse(documents, encoder):
    columns, vectors = DictVectorizer(dtype=np.float32), encoder.encode_documents(documents.values())
    matrix = Matrix(documents, columns.fit_transform(vectors), lambda q: columns.transform(encoder.encode_queries(q)))
    return matrix, vectors


def quality(matrix, queries, qrels):
    rankings = matrix.search([queries[key] for key in qrels], 10)
    run = {key: {hit: 10.0 - at for at, hit in enumerate(hits)} for key, hits in zip(qrels, rankings, strict=True)}
    scores = ir_measures.calc_aggregate(MEASURES, qrels, run)
    return [scores[measure] for measure in MEASURES]


class Experiment:
    def __init__(self, base_model, teacher, paragraphs, jobs, **settings):
        self.folder = WORK / f"paper-{digest([base_model, teacher, paragraphs, settings])}"
        self.folder.mkdir(exist_ok=True)
        self._base_model, self._teacher, self._settings = base_model, teacher, settings
        self._runtime = Runtime(threads=max(1, usable_cores() // jobs))
        self._queries = read_queries(SQUAD)
        training, test = (read_qrels(SQUAD / f"qrels/{split}.tsv.gz") for split in ("train", "test"))
        chosen = random.Random(0).sample(sorted(training), len(training))[: settings["steps"] * settings["batch_size"]]
        self._training = {key: training[key] for key in chosen}
        texts = {r["_id"]: text_of(r, ["title", "text"]) for r in RecordReader([DATA / "data/passages"])}
        texts = {key: text for key, text in texts.items() if key.startswith("squad-")}
        # Test paragraphs first, so that a smaller collection still holds them.
        order = [*(key for judged in test.values() for key in judged), *texts]
        self._searched = {key: texts[key] for key in islice(dict.fromkeys(order), paragraphs)}
        self._test = {key: judged for key, judged in test.items() if judged.keys() <= self._searched.keys()}
        self._mined = {key: texts[key] for judged in self._training.values() for key in judged}

    def baseline(self):
        sizes = {"training questions": self._training, "test questions": self._test, "paragraphs": self._searched}
        print({name: len(each) for name, each in sizes.items()})
        self._triples("bm25.jsonl", lambda: bm25(self._mined))
        return quality(bm25(self._searched), self._queries, self._test)

    def ranking(self, name, recipe, strength):
        return self._measured(name, self.folder / "bm25.jsonl", recipe, strength)

    def distilled(self):
        triples = self._triples("harder.jsonl", lambda: sparse(self._mined, self._encoder(MIDDLE))[0])
        parts = stages.labelled(triples, Teacher.load(self._teacher, self._runtime))
        return self._measured(DISTILLED, parts, "splade-max", DISTILLED_LAMBDA)

    def _triples(self, name, matrix):
        count = max(1, min(2, self._settings["steps"] * self._settings["batch_size"] // len(self._training)))
        return stages.saved_triples(
            self.folder / name, lambda: mine(matrix(), self._queries, self._training, negatives=count)
        )

    def _encoder(self, name):
        length, threads = self._settings["max_length"], self._runtime.threads
        return SpladeEncoder.from_pretrained(self.folder / name, max_length=length, truncate=True, threads=threads)

    def _measured(self, name, triples, recipe, strength):
        settings = {"recipe": recipe, "lambda_query": strength, "lambda_document": strength, "validation_queries": 0}
        settings |= self._settings | {"most_terms": 10**5}
        if recipe == "splade-sum":
            # Its first scores are far larger, and at the others' rate it collapses to empty vectors.
            settings["learning_rate"] /= 5
        try:
            train(triples, self._base_model, self.folder / name, threads=self._runtime.threads, **settings)
        except TrainingError as error:
            print(name, error)
            return [float("nan")] * 5
        matrix, documents = sparse(self._searched, encoder := self._encoder(name))
        queries = encoder.encode_queries(self._queries[key] for key in self._test)
        sizes = [np.mean([len(vector) for vector in vectors]) for vectors in (queries, documents)]
        row = [*quality(matrix, self._queries, self._test), *sizes, flops(queries, documents)]
        print(name, row, flush=True)
        return row


def plot(rows, file):
    axes = (figure := Figure(figsize=(7, 4), layout="constrained")).subplots()
    swept = [row for name, row in rows.items() if name.startswith("SPLADE-max")]
    axes.plot([row[-1] for row in swept], [row[0] for row in swept])
    axes.axhline(rows["BM25"][0], color="grey", linestyle=":", label="BM25")
    for name, row in rows.items():
        if name != "BM25":
            axes.scatter(row[-1], row[0], label=name, zorder=3)
    axes.set(xscale="log", xlabel="FLOPS", ylabel="RR@10 on SQuAD")
    axes.legend(fontsize="small")
    figure.savefig(file)


@click.command()
@click.option("--base-model", default="google/bert_uncased_L-2_H-128_A-2")
@click.option("--teacher", default=DEFAULT_TEACHER)
@click.option("--steps", type=int)
@click.option("--batch-size", type=int)
@click.option("--max-length", type=int)
@click.option("--paragraphs", type=int)
@click.option("--learning-rate", default=5e-4)
@click.option("--jobs", type=int, help="Models trained at once.")
def main(**options):
    small = {"steps": 200, "batch_size": 16, "max_length": 96, "paragraphs": 2500, "jobs": 1}
    large = {"steps": 1000, "batch_size": 64, "max_length": 256, "paragraphs": 30_000, "jobs": 6}
    scale = (small if best_device() == "cpu" else large) | {key: value for key, value in options.items() if value}
    print(hardware(), best_device(), scale)
    experiment = Experiment(**scale)
    rows = {"BM25": experiment.baseline()}
    runs = {f"SPLADE-max, lambda {strength:g}": ("splade-max", strength) for strength in LAMBDAS}
    runs |= {"SPLADE (sum)": ("splade-sum", LAMBDAS[1]), "SPLADE-doc": ("splade-doc", LAMBDAS[1])}
    with ProcessPoolExecutor(scale["jobs"], multiprocessing.get_context("spawn")) as pool:
        running = {name: pool.submit(experiment.ranking, name, *run) for name, run in runs.items()}
        running[MIDDLE].result()
        running[DISTILLED] = pool.submit(experiment.distilled)
        rows |= {name: future.result() for name, future in running.items()}
    header = ["", *map(str, MEASURES), "query terms", "document terms", "FLOPS"]
    table("SQuAD", header, [[name, *(f"{value:.3g}" for value in row)] for name, row in rows.items()])
    plot(rows, WORK / "paper.png")
    print(f"The plot is {WORK / 'paper.png'}.")


if __name__ == "__main__":
    main()
