from pathlib import Path

import click

from splade_os.cli import options
from splade_os.cli.terminal import bar, print_json, print_table, save_page, say


@click.command("inspect")
@options.index_name
@options.html
@options.as_json
@options.stored_index
def command(*, html: Path | None, as_json: bool, open_index: options.OpenIndex) -> None:
    """Report on the vectors of a whole index.

    Example: splade-os inspect articles --html report.html
    """
    from dataclasses import asdict

    from splade_os.inspection.overview import overview

    report = overview(open_index())
    save_page(html, report.index, "overview", report)
    if as_json:
        print_json(asdict(report))
        return
    say(f"{report.with_vector:,} of {report.documents:,} documents have a vector, of {report.mean_terms:.0f} terms.")
    if report.mean_passages:
        say(f"Each also has {report.mean_passages:,.1f} passages of {report.mean_passage_terms:.0f} terms, on average.")
    say(f"{report.empty_vectors:,} vectors are empty. {report.unknown_share:.2%} of tokens are outside the vocabulary.")
    tables = {
        "terms": report.terms_per_document,
        "longest postings": report.longest_postings,
        "top expansion": report.commonest_expansions,
    }
    for title, counts in {} if html else tables.items():
        say()
        print_table([title, "documents", ""], [[key, n, bar(n / max(counts.values()))] for key, n in counts.items()])
