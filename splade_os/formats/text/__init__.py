"""From a document's fields to the texts that are encoded: weights, HTML and passages."""
