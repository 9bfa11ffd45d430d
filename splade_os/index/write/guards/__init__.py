"""What makes it safe to rewrite a document that someone else owns."""
