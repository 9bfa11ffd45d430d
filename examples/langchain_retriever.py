"""A LangChain retriever that returns the best passages of the best documents.

pip install langchain-core
python examples/langchain_retriever.py articles "How do bees find flowers?"
"""

import sys
from typing import Any

from langchain_core.callbacks import CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from splade_os import SparseIndex, connect


class SpladeRetriever(BaseRetriever):
    """Searches a splade-os index.

    Attributes:
    index: An open index.
    k: How many documents to draw on.
    passages: The most passages to take from each.
    metadata_fields: The fields of a document that its passages carry as metadata.
    search_options: Any other option of `SparseIndex.search`, such as `mode`. A call may add to them, as in
            `retriever.invoke(question, filter=...)`, but cannot lift a `filter` that is set here.
    """

    index: SparseIndex
    k: int = 4
    passages: int = 1
    metadata_fields: list[str] = Field(default_factory=lambda: ["title"])
    search_options: dict[str, Any] = Field(default_factory=dict)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        given = (each["filter"] for each in (self.search_options, options) if each.get("filter"))
        filters = [{"bool": {"filter": each}} for each in given]
        defaults = {"k": self.k, "passages": self.passages, "fields": self.metadata_fields}
        hits = self.index.search(query, **defaults | self.search_options | options | {"filter": filters})
        return [
            Document(
                passage.visible_text,
                id=f"{hit.id}/{passage.place}",
                metadata=hit.source | {"id": hit.id, "place": passage.place, "score": passage.score},
            )
            for hit in hits
            for passage in hit.passages
        ]


if __name__ == "__main__":
    name, question = sys.argv[1:]
    for document in SpladeRetriever(index=SparseIndex.open(connect(), name)).invoke(question):
        print(document.id, document.page_content, sep="\n", end="\n\n")
