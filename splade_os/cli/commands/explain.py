from pathlib import Path

import click

from splade_os.cli import options
from splade_os.cli.terminal import bar, origin, print_json, print_table, save_page, say


@click.command("explain")
@options.index_name
@click.argument("query")
@click.argument("document_id", metavar="DOC_ID")
@options.html
@options.query_mode
@options.as_json
@options.stored_index
def command(
    *,
    query: str,
    document_id: str,
    html: Path | None,
    query_mode: str | None,
    as_json: bool,
    open_index: options.OpenIndex,
) -> None:
    """Split a document's score by term, or say why it did not match.

    Example: splade-os explain articles "heart attack" 42 --html why.html
    """
    index = open_index()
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
