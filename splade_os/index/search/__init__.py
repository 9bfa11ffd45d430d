"""From a query to its hits: options, execution, tuned plans and explanations."""
