"""Times one encoder in a process of its own. The peers' environment runs this file too."""

import json
import statistics
import sys
import time
from pathlib import Path


def ours(model, device, **options):
    from splade_os import SpladeEncoder

    encoder = SpladeEncoder.from_pretrained(
        model, max_length=options.pop("tokens"), truncate=True, device=device, **options
    )
    encoder.prepare()
    return encoder.encode_documents, encoder.encode_queries


def peer(model, device, tokens, batch_size=32, **options):
    from sentence_transformers import SparseEncoder

    encoder = SparseEncoder(model, device=device, **options)
    encoder.max_seq_length = tokens

    def encode(texts):
        return [dict(pairs) for pairs in encoder.decode(encoder.encode(texts, batch_size=batch_size))]

    return encode, encode


def export(model, folder):
    from sentence_transformers import SparseEncoder, export_dynamic_quantized_onnx_model

    encoder = SparseEncoder(model, backend="onnx")
    encoder.save_pretrained(folder)
    export_dynamic_quantized_onnx_model(encoder, "avx2", folder, file_suffix="int8")


def timed(function, argument):
    started = time.perf_counter()
    result = function(argument)
    return time.perf_counter() - started, result


def main(job_file):
    job = json.loads(Path(job_file).read_text())
    documents, queries = {"ours": ours, "peer": peer}[job["kind"]](**job["options"])
    result = {"rates": {}, "vectors": {}}
    for name, texts in job["texts"].items():
        documents(texts[: max(4, len(texts) // 30)])
        seconds, result["vectors"][name] = timed(documents, texts)
        result["rates"][name] = len(texts) / seconds
    if job["queries"]:
        result["query_ms"] = 1000 * statistics.mean([timed(queries, [query])[0] for query in job["queries"]][5:])
    Path(job_file).write_text(json.dumps(result))


if __name__ == "__main__":
    export(*sys.argv[2:]) if sys.argv[1] == "export" else main(sys.argv[1])
