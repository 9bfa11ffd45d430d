import shlex
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from splade_os.cli import options, training_options
from splade_os.cli.progress import interruptible
from splade_os.cli.terminal import print_json, say
from splade_os.training.defaults import DEFAULT_GENERATOR, DEFAULT_TEACHER, QUERY_COUNT

if TYPE_CHECKING:
    from splade_os.training.data.corpus import Corpus


@click.command("adapt")
@options.index_name
@training_options.output
@click.option("--queries", type=options.FILE, help="A query log, to mix with queries made from the documents.")
@options.text_layout
@click.option(
    "--query-count", type=click.IntRange(20), default=QUERY_COUNT, show_default=True, help="The most queries to use."
)
@click.option("--base-model", help="The model to start from. [default: the index's]")
@click.option("--teacher", default=DEFAULT_TEACHER, show_default=True, help="The cross-encoder that labels.")
@click.option(
    "--generator", default=DEFAULT_GENERATOR, show_default=True, help="The model that writes queries, or none."
)
@training_options.corpus_size
@training_options.settings
@options.as_json
@training_options.corpus
def command(
    *,
    corpus: Corpus,
    output: Path,
    queries: Path | None,
    layout: dict[str, Any],
    query_count: int,
    base_model: str | None,
    teacher: str,
    generator: str,
    corpus_size: int,
    settings: dict[str, Any],
    runtime: dict[str, Any],
    as_json: bool,
) -> None:
    """Fine-tune the model of INDEX on its own documents, with no labels. Run again, it resumes.

    Example: splade-os adapt articles -o adapted
    """
    from splade_os.formats.judgments import read_queries
    from splade_os.training.adapt import adapt

    log = [text for text in read_queries(queries, **layout).values() if isinstance(text, str)] if queries else None
    with interruptible():
        record = adapt(
            corpus,
            output,
            queries=log,
            query_count=query_count,
            base_model=base_model,
            teacher=teacher,
            generator=None if generator.lower() == "none" else generator,
            corpus_size=corpus_size,
            **settings,
            **runtime,
        )
        (print_json if as_json else lambda each: _print_verdict(each, corpus, output))(record)


def _print_verdict(record: dict[str, Any], corpus: Corpus, output: Path) -> None:
    training_options.print_before_and_after(record)
    say(f"\nThe labels are model-labelled. {record['won']} queries gained and {record['lost']} lost.")
    if not record["recommended"]:
        say("Keep the present model: the new one is not clearly better. Real queries (--queries) tell best.")
        return
    is_same_text = corpus.sparse and corpus.sparse.field.text_fields == corpus.text_fields
    paths = corpus.sparse.field.weighted_fields if corpus.sparse and is_same_text else corpus.text_fields
    fields = [word for path in paths for word in ("--text-field", path)]
    kept = record["encoding"]
    fields += ["--max-length", str(kept["max_length"]), *["--truncate"] * kept["truncate"]]
    fields += ["--prune", kept["prune"]] if kept["prune"] else []
    if corpus.sparse and is_same_text:
        fields += ["--passages" if corpus.sparse.field.passages else "--no-passages"]
    name = _unused_field(corpus)
    say("The new model is recommended. To move to it with no downtime:")
    say(shlex.join(["splade-os", "backfill", corpus.name, "--field", name, "--model", str(output), *fields]))
    say(shlex.join(["splade-os", "switch", corpus.name, name]))


def _unused_field(corpus: Corpus) -> str:
    from splade_os.index.mapping.catalog import read_indexes

    taken = {path for index in read_indexes(corpus.cluster, corpus.name) for path in index.fields}
    return next(name for name in chain(["adapted"], (f"adapted_{at}" for at in count(2))) if name not in taken)
