"""Times one encoder in a process of its own. The peers' environment runs this file too."""

import json
import os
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


def openvino(model, device, tokens, calibration):
    """The whole masked LM in int8 with the maximum in its graph: one unpadded text a call, and a stream a core."""
    # Without this module, OpenVINO and NNCF send no telemetry.
    sys.modules["openvino_telemetry"] = None
    import nncf
    import numpy as np
    import openvino as ov
    import torch
    import transformers

    tokenizer, file = transformers.AutoTokenizer.from_pretrained(model), Path(f"{model}-openvino.xml")
    vocabulary = np.array(tokenizer.convert_ids_to_tokens(range(len(tokenizer))), object)

    def ids(texts):
        return [np.array([each]) for each in tokenizer(texts, truncation=True, max_length=tokens)["input_ids"]]

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForMaskedLM.from_pretrained(model)

        def forward(self, input_ids):
            return self.model(input_ids).logits.amax(1).relu().log1p()

    if not file.exists():
        example, lengths = torch.tensor(ids(calibration)[0]), {1: torch.export.Dim.AUTO}
        graph = ov.convert_model(torch.export.export(Pooled().eval(), (example,), dynamic_shapes=[lengths]))
        samples = nncf.Dataset(ids(calibration))
        ov.save_model(
            nncf.quantize(graph, samples, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(calibration)), file
        )
    queue = ov.AsyncInferQueue(ov.compile_model(file, device.upper(), {"NUM_STREAMS": len(os.sched_getaffinity(0))}))

    def encode(texts):
        vectors = [None] * len(texts)

        def keep(request, at):
            weights = request.get_output_tensor().data[0]
            vectors[at] = dict(zip(vocabulary[weights > 0].tolist(), weights[weights > 0].tolist(), strict=True))

        queue.set_callback(keep)
        for at, window in enumerate(ids(texts)):
            queue.start_async([window], at)
        queue.wait_all()
        return vectors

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
    documents, queries = {"ours": ours, "peer": peer, "openvino": openvino}[job["kind"]](**job["options"])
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
