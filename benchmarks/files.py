"""Reading 2 GB in each format: the rate, and the memory of a whole command.

python -m benchmarks.files
"""

import csv
import json
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import CLI, TINY, hardware, run, table, texts
from splade_os.streams import chunks

GIGABYTES = 2
READ = """import sys
from splade_os.formats.intake import documents_of
from splade_os.formats.outcomes import Report
from splade_os.formats.readers.records import RecordReader
from splade_os.formats.slices import Slice
assert sum(1 for _ in documents_of(RecordReader(sys.argv[1:2]), None, Slice(), Report())) == int(sys.argv[2])
"""


def write(path, records):
    if path.suffix == ".parquet":
        schema = pa.schema({"id": pa.string(), "text": pa.string()})
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for group in chunks(records, 2**20):
                writer.write_table(pa.Table.from_pylist(group, schema))
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            file.write("id,text\n")
            csv.writer(file).writerows(record.values() for record in records)
        elif path.suffix == ".tsv":
            file.writelines(f"{record['id']}\t{record['text']}\n" for record in records)
        elif path.suffix == ".json":
            file.writelines("[,"[bool(at)] + json.dumps(record) for at, record in enumerate(records))
            file.write("]")
        else:
            file.writelines(json.dumps(record) + "\n" for record in records)


def main():
    print(hardware())
    passages = [" ".join(text.split()) for text in texts("passages")]
    count, rows = GIGABYTES * 10**9 * len(passages) // sum(map(len, passages)), []
    for suffix in ("jsonl", "json", "csv", "tsv", "parquet"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"corpus.{suffix}")
            write(path, ({"id": f"p{at}", "text": text} for at, text in enumerate(islice(cycle(passages), count))))
            seconds, memory = run(sys.executable, "-c", READ, path, count)
            options = ["-o", Path(folder, "out.jsonl"), "--model", TINY, "--slice", "0/4000"]
            whole = f"{run(*CLI, 'encode', path, *options)[1]:.0f}" if suffix in ("jsonl", "parquet") else ""
            rows.append([suffix, f"{count / seconds:,.0f}", f"{memory:.0f}", whole])
    table(f"{count:,} passages", ["", "records/s", "peak MiB", "peak MiB of `encode` on a slice"], rows)


if __name__ == "__main__":
    main()
