"""Text to term-weight maps: splade_os and sentence-transformers in turn, on the same texts.

python -m benchmarks.encoding [--device cuda | --openvino]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import click

from benchmarks.common import CLI, TINY, WORK, hardware, marco_queries, run, stand_in, table, texts
from splade_os.vectors import dot

CONTENDER = Path(__file__).with_name("contender.py")
# The ONNX back end of sentence-transformers needs an older transformers.
ONNX_PEER = [
    "torch==2.16.0",
    "sentence-transformers==5.7.0",
    "transformers==4.57.*",
    "huggingface-hub<1",
    "optimum-onnx[onnxruntime]",
]
DEFAULTS = "SparseEncoder, defaults"
# The CLI is timed whole, start-up included, so it gets the texts several times over.
CLI_REPEATS = 4


def onnx_peer(model):
    python, exported = WORK / "peer/bin/python", WORK / "exported"
    if not (exported / "onnx/model_int8.onnx").exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peer"], check=True)
        run(python, "-m", "pip", "install", *ONNX_PEER)
        run(python, CONTENDER, "export", model, exported)
    return python, exported


def measure(kind, model, sets, queries=(), python=sys.executable, **options):
    job = WORK / "job.json"
    options = {"model": str(model), "tokens": 256, "device": "cpu"} | options
    job.write_text(json.dumps({"kind": kind, "options": options, "texts": sets, "queries": queries}))
    _, memory = run(python, CONTENDER, job)
    return json.loads(job.read_text()) | {"memory": memory}


def measure_cli(model, sets, *options, repeats=CLI_REPEATS):
    result = {"rates": {}, "vectors": {}, "memory": 0}
    source, output = WORK / "texts.jsonl", WORK / "vectors.jsonl"
    for name, texts_ in sets.items():
        source.write_text("".join(json.dumps({"id": i, "text": t}) + "\n" for i, t in enumerate(texts_ * repeats)))
        seconds, memory = run(*CLI, "encode", source, "-o", output, "--model", model, "--truncate", *options)
        result["rates"][name], result["memory"] = len(texts_) * repeats / seconds, max(memory, result["memory"])
        result["vectors"][name] = [json.loads(line)["vector"] for line in output.open()][: len(texts_)]
    return result


def cosine(ours, reference):
    ours, reference = ({t: w for t, w in v.items() if t not in ("[CLS]", "[SEP]", "[UNK]")} for v in (ours, reference))
    norms = (dot(ours, ours) * dot(reference, reference)) ** 0.5
    return dot(ours, reference) / norms if norms else float(ours == reference)


def report(title, results, baseline=DEFAULTS, in_fp32=DEFAULTS):
    base, rows = results[baseline], []
    for name, result in results.items():
        cosines = [
            cosine(*pair)
            for key, maps in result["vectors"].items()
            for pair in zip(maps, results[in_fp32]["vectors"][key], strict=True)
        ]
        rates = [f"{rate:.1f} ({rate / base['rates'][key]:.1f}x)" for key, rate in result["rates"].items()]
        query = (
            f"{result['query_ms']:.1f} ({base['query_ms'] / result['query_ms']:.1f}x)" if "query_ms" in result else ""
        )
        rows.append(
            [name, *rates, query, f"{result['memory']:.0f}", f"{statistics.mean(cosines):.4f} / {min(cosines):.4f}"]
        )
    table(
        title, ["", *(f"{key}/s" for key in base["rates"]), "one query, ms", "peak MiB", "cosine, mean / lowest"], rows
    )


def compare(title, model, count, with_onnx):
    sets = {"passages": texts("passages", count, 2000), "abstracts": texts("scifact", count // 3, 1000)}
    queries = marco_queries()[1000:1065]
    results = {DEFAULTS: measure("peer", model, sets, queries)}
    trials = {f"batch {size}": {"batch_size": size} for size in (1, 4, 8)}
    few = {"passages": sets["passages"][: count // 3]}
    best = max(trials, key=lambda key: measure("peer", model, few, **trials[key])["rates"]["passages"])
    results[f"SparseEncoder, {best}"] = measure("peer", model, sets, **trials[best])
    if with_onnx:
        python, exported = onnx_peer(model)
        for name, file in {"fp32": "model.onnx", "int8": "model_int8.onnx"}.items():
            options = {"backend": "onnx", "batch_size": 4, "model_kwargs": {"file_name": f"onnx/{file}"}}
            results[f"SparseEncoder, ONNX {name}, batch 4"] = measure(
                "peer", exported, sets, queries, python, **options
            )
    results["splade_os, `exact=True`"] = measure("ours", model, sets, queries, exact=True)
    results["splade_os"] = measure("ours", model, sets, queries)
    results["`splade-os encode --exact`"] = measure_cli(model, sets, "--exact")
    results["`splade-os encode`"] = measure_cli(model, sets, repeats=2 * CLI_REPEATS)
    report(title, results)


def compare_with_openvino(model, count=150):
    sets = {"passages": texts("passages", count, 2000), "abstracts": texts("scifact", count // 3, 1000)}
    results = {"splade_os, `exact=True`": measure("ours", model, sets, exact=True)}
    results["OpenVINO int8"] = measure("openvino", model, sets, calibration=texts("passages", 64))
    results["splade_os"] = measure("ours", model, sets)
    report("Timing stand-in, against OpenVINO", results, "OpenVINO int8", "splade_os, `exact=True`")


def compare_on_gpu(model, device):
    sets, queries = {"passages": texts("passages", 8000, 2000)}, marco_queries()[1000:1065]
    best = {"batch_size": 512, "model_kwargs": {"dtype": "bfloat16"}}
    results = {
        DEFAULTS: measure("peer", model, sets, queries, device=device),
        "SparseEncoder, bf16, batch 512": measure("peer", model, sets, device=device, **best),
        "splade_os": measure("ours", model, sets, queries, device=device),
    }
    report("Timing stand-in", results)


def memory(model):
    long = {"long": [" ".join(texts("scifact", 4, 4 * i)) for i in range(32)]}
    rows = [["32 texts of 512 tokens, `exact=True`", measure("ours", model, long, tokens=512, exact=True)["memory"]]]
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, SPLADE_OS_CACHE=empty):
        rows.append(["the same by default, calibration included", measure("ours", model, long, tokens=512)["memory"]])
    for count in (1000, 10_000):
        rows.append(
            [
                f"`encode`, splade-tiny, {count:,} passages",
                measure_cli(TINY, {"": texts("passages", count)}, repeats=1)["memory"],
            ]
        )
    table("Peak memory", ["", "MiB"], [[name, round(value)] for name, value in rows])


@click.command()
@click.option("--device", default="cpu")
@click.option("--openvino", is_flag=True, help="Only the comparison with OpenVINO.")
def main(device, openvino):
    print(hardware(), device)
    if openvino:
        return compare_with_openvino(stand_in())
    if device != "cpu":
        return compare_on_gpu(stand_in(), device)
    compare("Timing stand-in", stand_in(), 96, with_onnx=True)
    compare("splade-tiny", TINY, 450, with_onnx=False)
    return memory(stand_in())


if __name__ == "__main__":
    main()
