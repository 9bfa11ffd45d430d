"""What `train`, `distill` and `adapt` gain on a collection's test queries, from splade-tiny and with their defaults.

python -m benchmarks.fine_tuning VERB [--collection NAME] [--seed N]... [--threads N] [--url URL]

Each run of `train` has a fresh index. Only the commands that a user would type are run.
"""

import json
import shutil
import subprocess
import time
import uuid
from contextlib import nullcontext

import click

from benchmarks.common import CLI, DATA, TINY, WORK, fresh_node, hardware, over_seeds, table
from splade_os import connect

FIGURES = {"nDCG@10": 3, "flops": 1, "query_terms": 0, "document_terms": 0}


def one_run(verb, collection, seed, url, threads):
    data, fresh = DATA / "data" / collection, f"fine-tuning-{uuid.uuid4().hex[:8]}"
    name, folder = fresh if verb == "train" else f"base-{collection}", WORK / f"{verb}-{collection}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    on_threads, cluster, model = ["--threads", threads] * bool(threads), ["--url", url], f"{folder}/model"
    training = ["--queries", data, "--qrels", next(data.glob("qrels/train.*"))]

    def cli(*arguments):
        command = map(str, [*CLI, *arguments, *on_threads, "--json"])
        return json.loads(subprocess.run(list(command), check=True, stdout=subprocess.PIPE).stdout)

    def figures(index, encoder, *options):
        cli("index", index, data, "--model", encoder, "--truncate", *cluster)
        judged = ["--queries", data, "--qrels", data / "qrels/test.tsv"]
        return cli("evaluate", index, *judged, *(options or ["--mode", "sparse"]), *cluster)

    try:
        before, started, options = figures(name, TINY), time.perf_counter(), ["-o", model, "--seed", seed]
        if verb == "train":
            cli("mine", name, *training, "-o", f"{folder}/triples.jsonl", "--seed", seed, *cluster)
            record = cli("train", f"{folder}/triples.jsonl", "--base-model", TINY, *options)
        elif verb == "distill":
            record = cli("distill", name, *training, "--base-model", TINY, *options, *cluster)
        else:
            record = cli("adapt", name, *options, *cluster)
        minutes = (time.perf_counter() - started) / 60
        after = figures(f"{fresh}-after", model, *["--sweep", "frequent:1"] * (verb == "train"))
    finally:
        connect(url).indices.delete(index=f"{fresh},{fresh}-after", ignore_unavailable=True)
    rows = {"base model": before["sparse"]} | {f"{verb}: {label}": row for label, row in after.items()}
    print(
        seed, f"{minutes:.1f} min", rows, {key: value for key, value in record.items() if key != "history"}, flush=True
    )
    return rows


@click.command()
@click.argument("verb", type=click.Choice(["train", "distill", "adapt"]))
@click.option("--collection", default="scifact")
@click.option("--seed", "seeds", type=int, multiple=True, default=[0, 1, 2])
@click.option("--threads", type=int)
@click.option("--url", help="A running node. By default a fresh one is started.")
def main(verb, collection, seeds, threads, url):
    with nullcontext(url) if url else fresh_node() as url:
        runs = [one_run(verb, collection, seed, url, threads) for seed in seeds]
    rows = [
        [label, *(over_seeds([run[label][name] for run in runs], digits) for name, digits in FIGURES.items())]
        for label in runs[0]
    ]
    table(f"{collection}, {hardware()}", ["", *FIGURES], rows)


if __name__ == "__main__":
    main()
