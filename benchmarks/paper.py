"""The paper's comparisons, far below its scale: from an untrained masked LM, on SQuAD's questions and paragraphs.

python -m benchmarks.paper [--steps N] [--seed N]... [--other-recipes] [--jobs N] [--url URL]

Every model takes `--steps` steps in all, with the defaults. Run again, it resumes.
"""

import json
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import islice
from statistics import fmean

import click
from matplotlib.figure import Figure
from opensearchpy import helpers

from benchmarks.common import DATA, WORK, fresh_node, hardware, over_seeds, table
from splade_os import (
    Corpus,
    RecordReader,
    SpladeEncoder,
    compare,
    connect,
    distill,
    mine,
    read_qrels,
    read_queries,
    train,
    write_triples,
)
from splade_os.encoding.checkpoint.files import digest
from splade_os.encoding.runtime import usable_cores
from splade_os.formats.documents import text_of
from splade_os.training.pipelines.stages import saved

SQUAD = DATA / "data/squad"
BATCH_SIZE, PARAGRAPHS, TEST_QUESTIONS = 16, 2500, 3000
DISTILLED = "DistilSPLADE-max"
MODELS = {DISTILLED: {}, "SPLADE-max": {}}
OTHER_RECIPES = {"SPLADE (sum)": {"recipe": "splade-sum"}, "SPLADE-doc": {"recipe": "splade-doc"}}
FIGURES = {"RR@10": 3, "nDCG@10": 3, "query_terms": 0, "document_terms": 0, "flops": 2}


class Experiment:
    def __init__(self, url, threads, base_model, steps, max_length):
        self._url, self._threads, self._base_model, self._steps = url, threads, base_model, steps
        self._name, self._max_length = f"paper-{digest([base_model, steps, max_length])}", max_length
        self._queries = read_queries(SQUAD)
        texts = {r["_id"]: text_of(r, ["title", "text"]) for r in RecordReader([DATA / "data/passages"])}
        self._training, self._test = (
            self._judged("train", steps // 2 * BATCH_SIZE),
            self._judged("test", TEST_QUESTIONS),
        )
        self._queries = {key: self._queries[key] for key in self._training | self._test}
        # Test paragraphs first, so that a smaller collection still holds them.
        order = [
            *(key for judged in self._test.values() for key in judged),
            *(k for k in texts if k.startswith("squad-")),
        ]
        self._searched = {key: texts[key] for key in islice(dict.fromkeys(order), PARAGRAPHS)}
        paragraphs = sorted({key for judged in self._training.values() for key in judged})
        helpers.bulk(
            connect(url), ({"_id": key, "text": texts[key]} for key in paragraphs), index=self._name, refresh=True
        )

    @staticmethod
    def _judged(split, count):
        qrels = read_qrels(SQUAD / f"qrels/{split}.tsv.gz")
        return {key: qrels[key] for key in random.Random(0).sample(sorted(qrels), min(count, len(qrels)))}

    def run(self, label, seed):
        folder = WORK / self._name / digest([label, seed])
        folder.mkdir(parents=True, exist_ok=True)
        figures = saved(folder / "figures.json", lambda: self._figures(self._trained(label, seed, folder)))
        print(label, seed, json.dumps(figures), flush=True)
        return figures

    def _trained(self, label, seed, folder):
        corpus, model = Corpus.open(connect(self._url), self._name), folder / "model"
        settings = (MODELS | OTHER_RECIPES)[label] | {
            "max_length": self._max_length,
            "seed": seed,
            "threads": self._threads,
        }
        if label == DISTILLED:
            distill(corpus, self._queries, self._training, self._base_model, model, steps=self._steps // 2, **settings)
        else:
            # Two for each question, as the two stages of `distill` have.
            write_triples(folder / "triples.jsonl", mine(corpus, self._queries, self._training, negatives=2, seed=seed))
            train(folder / "triples.jsonl", self._base_model, model, steps=self._steps, **settings)
        return model

    def _figures(self, model):
        encoder = SpladeEncoder.from_pretrained(
            model, max_length=self._max_length, truncate=True, threads=self._threads
        )
        corpus = Corpus.open(connect(self._url), self._name)
        with corpus.temporary(self._searched, encoder, f"paper-{model.parent.name}") as copy:
            found = compare(
                copy.sparse, self._queries, self._test, modes=["bm25", "sparse"], measures=["RR@10", "nDCG@10"]
            )
        return json.loads(found.summary.to_json(orient="index"))


def plot(runs, file):
    axes = (figure := Figure(figsize=(7, 4), layout="constrained")).subplots()
    axes.axhline(fmean(run["bm25"]["RR@10"] for run in runs[DISTILLED]), color="grey", linestyle=":", label="BM25")
    for label, seeds in runs.items():
        points = ([run["sparse"][name] for run in seeds] for name in ("flops", "RR@10"))
        axes.plot(*points, "o-", label=label)
    axes.set(xlabel="FLOPS", ylabel="RR@10 on SQuAD, a point for each seed")
    axes.legend(fontsize="small")
    figure.savefig(file)


@click.command()
@click.option("--base-model", default="google/bert_uncased_L-2_H-128_A-2")
@click.option("--steps", default=400)
@click.option("--max-length", default=128)
@click.option("--seed", "seeds", type=int, multiple=True, default=[0, 1])
@click.option("--other-recipes", is_flag=True, help="Also train SPLADE with sum pooling, and SPLADE-doc.")
@click.option("--jobs", default=usable_cores(), help="Models trained at once.")
@click.option("--threads", default=1, help="For each of them.")
@click.option("--url", help="A running node. By default a fresh one is started.")
def main(base_model, steps, max_length, seeds, other_recipes, jobs, threads, url):
    labels = [*MODELS, *(OTHER_RECIPES if other_recipes else ())]
    with nullcontext(url) if url else fresh_node() as url:
        experiment = Experiment(url, threads, base_model, steps, max_length)
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            running = {label: [pool.submit(experiment.run, label, seed) for seed in seeds] for label in labels}
            runs = {label: [future.result() for future in futures] for label, futures in running.items()}
    rows = [["BM25", *(f"{runs[DISTILLED][0]['bm25'][name]:.3f}" for name in ("RR@10", "nDCG@10")), "", "", ""]]
    rows += [
        [label, *(over_seeds([run["sparse"][name] for run in each], digits) for name, digits in FIGURES.items())]
        for label, each in runs.items()
    ]
    table(f"SQuAD, {hardware()}", ["", *FIGURES], rows)
    plot(runs, WORK / "paper.png")
    print(f"The plot is {WORK / 'paper.png'}.")


if __name__ == "__main__":
    main()
