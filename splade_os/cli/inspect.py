from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import bar, print_json, print_table, save_page, say


@click.command("inspect")
@options.index_name
@options.html
@options.field
@options.model_location
@options.as_json
@options.connection
def command(*, name: str, html: Path | None, field: str | None, model: str | None, as_json: bool, client: Any) -> None:
    """Report on the vectors of a whole index.

    Example: splade-os inspect articles --html report.html
    """
    from dataclasses import asdict

    from splade_os.index.sparse_index import SparseIndex
    from splade_os.inspection.overview import overview

    report = overview(SparseIndex.open(client, name, field=field, model=model))
    save_page(html, name, "overview", report)
    if as_json:
        print_json(asdict(report))
        return
    say(f"{report.with_vector:,} of {report.documents:,} documents have a vector, of {report.mean_terms:.0f} terms.")
    say(f"{report.empty_vectors:,} vectors are empty. {report.unknown_share:.2%} of tokens are outside the vocabulary.")
    tables = {
        "terms": report.terms_per_document,
        "longest postings": report.longest_postings,
        "top expansion": report.commonest_expansions,
    }
    for title, counts in {} if html else tables.items():
        say()
        print_table([title, "documents", ""], [[key, n, bar(n / max(counts.values()))] for key, n in counts.items()])
