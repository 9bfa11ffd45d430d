"""`splade-os expand`: the terms of one text."""

from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import bar, origin, print_json, print_table, save_page


@click.command("expand")
@click.argument("text")
@click.option("--query", "is_query", is_flag=True, help="Encode the text as a query.")
@options.html
@options.settings
@options.runtime
@options.as_json
def command(
    *, text: str, is_query: bool, html: Path | None, settings: dict[str, Any], runtime: dict[str, Any], as_json: bool
) -> None:
    """Show the terms of any text, and the words behind each. It needs no cluster.

    Example: splade-os expand "How bees find flowers"
    """
    from dataclasses import asdict

    from splade_os.encoding.encoder import SpladeEncoder

    encoder = SpladeEncoder.from_pretrained(**settings, **runtime)
    expansion = encoder.expand_query(text) if is_query else encoder.expand_document(text)
    save_page(html, text[:80], "expansion", expansion)
    terms = expansion.terms
    if as_json:
        print_json({"terms": list(map(asdict, terms))})
    else:
        print_table(
            ["term", "weight", "", "in the text"],
            [[t.label, t.weight, bar(t.weight / terms[0].weight), origin(t)] for t in terms],
        )
