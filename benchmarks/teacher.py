"""The default teacher on SciFact's claims with their abstracts and with others: its fast path against fp32 torch.

python -m benchmarks.teacher
"""

import time

import numpy as np

from benchmarks.common import DATA, hardware, table
from splade_os import RecordReader, read_qrels, read_queries
from splade_os.encoding.runtime import Runtime
from splade_os.training.defaults import DEFAULT_TEACHER
from splade_os.training.engine.teacher import Teacher

if __name__ == "__main__":
    folder = DATA / "data/scifact"
    documents = {record["_id"]: f"{record['title']} {record['text']}" for record in RecordReader([folder])}
    queries = read_queries(folder)
    judged = [(queries[key], documents[next(iter(grades))]) for key, grades in read_qrels(folder).items()][:150]
    pairs = [(query, judged[at - back][1]) for at, (query, _) in enumerate(judged) for back in (0, 7)]
    teacher = Teacher.load(DEFAULT_TEACHER, Runtime(device="cpu"))
    seconds, scores = dict.fromkeys(["torch", "ours"], 0), {}
    for name, score in [("torch", teacher._in_torch), ("ours", teacher.scores)] * 2:
        started = time.perf_counter()
        scores[name] = np.array(score(pairs))
        seconds[name] = time.perf_counter() - started
    true, ours = (each[::2] - each[1::2] for each in scores.values())
    row = [*(f"{len(pairs) / each:.1f}" for each in seconds.values()), f"{seconds['torch'] / seconds['ours']:.2f}x"]
    row += [
        f"{np.sqrt(np.mean((true - ours) ** 2)):.2f} of {np.abs(true).mean():.1f}",
        f"{np.mean(true * ours > 0):.1%}",
    ]
    header = ["fp32 torch, pairs/s", "splade_os", "", "typical error of a margin", "same sign"]
    table(hardware(), header, [row])
