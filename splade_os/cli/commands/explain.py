from pathlib import Path
from typing import Any

import click

from splade_os.cli import options
from splade_os.cli.search_options import search_options
from splade_os.cli.terminal import bar, excerpt, origin, print_json, print_table, save_page, say
from splade_os.index.search.options import CLAUSE_OPTIONS


@click.command("explain")
@options.index_name
@click.argument("query")
@click.argument("document_id", metavar="DOC_ID")
@click.argument("other_id", metavar="[OTHER_ID]", required=False)
@options.html
@search_options(CLAUSE_OPTIONS)
@options.as_json
@options.stored_index
def command(
    *,
    query: str,
    document_id: str,
    html: Path | None,
    other_id: str | None,
    search: dict[str, Any],
    as_json: bool,
    open_index: options.OpenIndex,
) -> None:
    """Split a document's score by term, or say why it did not match. With OTHER_ID, compare two documents.

    Example: splade-os explain articles "heart attack" 42 --html why.html
    """
    index = open_index()
    explanation = index.explain(query, document_id, other_id, **search)
    save_page(html, f"{query}: document {document_id}", "explanation", explanation)
    if as_json:
        print_json(explanation.to_dict())
        return
    for each in filter(None, [explanation, explanation.other]):
        parts = (
            ""
            if each.lexical_score is None
            else f": {each.sparse_score:.3f} from SPLADE, {each.lexical_score:.3f} from BM25"
        )
        say("\n".join([f"Document {each.id} scores {each.score:.3f}{parts}.", *each.notes]))
        if each.passage:
            say(f"Its best passage is {each.passage.place}: {excerpt(each.passage.visible_text, 800)}")
    if explanation.other:
        rows = [[label, this, other, this - other] for label, this, other in explanation.differences]
        print_table(["term", explanation.id, explanation.other.id, "difference"], rows)
    elif terms := explanation.terms:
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
