from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.terminal import bar, origin, print_json, print_table, save_page, say


@click.command("explain")
@options.index_name
@click.argument("query")
@click.argument("document_id", metavar="DOC_ID")
@options.html
@options.query_mode
@options.field
@options.model_location
@options.runtime
@options.as_json
@options.connection
def command(
    *,
    name: str,
    query: str,
    document_id: str,
    html: Path | None,
    query_mode: str | None,
    field: str | None,
    model: str | None,
    runtime: dict[str, Any],
    as_json: bool,
    client: Any,
) -> None:
    """Split a document's score by term, or say why it did not match.

    Example: splade-os explain articles "heart attack" 42 --html why.html
    """
    from splade_os.index.sparse_index import SparseIndex

    index = SparseIndex.open(client, name, field=field, model=model, **runtime)
    explanation = index.explain(query, document_id, query_mode=query_mode)
    save_page(html, f"{query}: document {document_id}", "explanation", explanation)
    if as_json:
        print_json(explanation.to_dict())
        return
    say(f"Document {explanation.id} scores {explanation.score:.3f}.")
    for note in explanation.notes:
        say(note)
    if terms := explanation.terms:
        print_table(
            ["term", "query", "document", "product", "", "in the query", "in the document"],
            [
                [
                    t.query.label,
                    t.query_weight,
                    t.document_weight,
                    t.contribution,
                    bar(t.contribution / terms[0].contribution),
                    origin(t.query),
                    origin(t.document),
                ]
                for t in terms
            ],
        )
