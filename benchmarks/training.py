"""A training step: `splade_os` and sentence-transformers' sparse trainer, on the same batches.

python -m benchmarks.training [--device cuda]
"""

import json
import statistics
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path

import click

from benchmarks.common import DATA, TINY, WORK, hardware, run, stand_in, table, texts
from splade_os.formats.judgments import read_queries
from splade_os.formats.readers import schemas
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.triples import Triple, write_triples
from splade_os.training.data.dataset import survey

TRIPLES, RESULT = WORK / "step-triples.jsonl", WORK / "step.json"
LEARNING_RATE, LAMBDA = 2e-6, 1e-4


def ours(model, folder, device, batch_size, steps):
    from splade_os.training.train import train

    settings = {"learning_rate": LEARNING_RATE, "lambda_query": LAMBDA, "lambda_document": LAMBDA, "steps": steps}
    settings |= {"batch_size": batch_size, "validation_queries": 0, "checkpoint_steps": steps, "most_terms": 10**6}
    # The same work as the peer's. The defaults skip some of it.
    settings |= {"sampled_terms": 0, "dropout": True, "temperature": 1}
    train(TRIPLES, model, folder, device=device, **settings)


def peer(model, folder, device, batch_size, steps):
    from datasets import Dataset
    from sentence_transformers import DefaultBatchSampler, SparseEncoder, SparseEncoderTrainer
    from sentence_transformers import SparseEncoderTrainingArguments as Arguments
    from sentence_transformers.sparse_encoder import losses

    encoder = SparseEncoder(model, device=device)
    encoder.max_seq_length = 256
    in_our_order = islice(survey(RecordReader([TRIPLES], schemas.TRIPLES), 0).endless(0), batch_size * steps)
    data = Dataset.from_list([{"query": t.query, "positive": t.positive, "negative": t.negative} for t in in_our_order])
    arguments = Arguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=batch_size,
        learning_rate=LEARNING_RATE,
        bf16=device != "cpu",
        use_cpu=device == "cpu",
        save_strategy="no",
        report_to="none",
        batch_sampler=lambda rows, **_: DefaultBatchSampler(range(len(rows)), batch_size, False),
    )
    loss = losses.SpladeLoss(encoder, losses.SparseMultipleNegativesRankingLoss(encoder), LAMBDA, LAMBDA)
    SparseEncoderTrainer(encoder, arguments, data, loss=loss).train()


def contend(kind, model, device, batch_size, steps):
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    ends = []

    def note_the_time(*_):
        torch.get_device_module(device).synchronize()
        ends.append(time.perf_counter())

    register_optimizer_step_post_hook(note_the_time)
    with tempfile.TemporaryDirectory() as folder:
        {"ours": ours, "peer": peer}[kind](model, folder, device, int(batch_size), int(steps))
    seconds = statistics.median(after - before for before, after in pairwise(ends))
    RESULT.write_text(json.dumps([seconds, device != "cpu" and torch.cuda.max_memory_allocated() / 2**20]))


def measure(*arguments):
    _, resident = run(sys.executable, "-m", "benchmarks.training", "--contend", json.dumps(arguments))
    seconds, on_gpu = json.loads(Path(RESULT).read_text())
    return seconds, on_gpu or resident


@click.command()
@click.option("--device", default="cpu")
@click.option("--contend", "contender", hidden=True)
def main(device, contender):
    if contender:
        return contend(*json.loads(contender))
    print(hardware(), device)
    abstracts = texts("scifact")
    write_triples(
        TRIPLES,
        map(Triple, read_queries(DATA / "data/scifact").values(), abstracts[::2], abstracts[1::2], strict=False),
    )
    models = {"splade-tiny": TINY, "DistilBERT": stand_in()}
    cases = [("splade-tiny", 16, 7), ("DistilBERT", 16, 4)]
    if device != "cpu":
        cases = [("splade-tiny", 16, 40), ("DistilBERT", 16, 40), ("DistilBERT", 124, 16)]
    rows = []
    for name, batch_size, steps in cases:
        theirs, mine = (measure(kind, str(models[name]), device, batch_size, steps) for kind in ("peer", "ours"))
        times = f"{theirs[0]:.3f} / {mine[0]:.3f} ({theirs[0] / mine[0]:.1f}x)"
        rows.append([name, batch_size, times, f"{theirs[1]:,.0f} / {mine[1]:,.0f} ({mine[1] / theirs[1]:.2f})"])
    return table("A step", ["", "triples", "seconds: peer / ours", "peak MiB: peer / ours"], rows)


if __name__ == "__main__":
    main()
