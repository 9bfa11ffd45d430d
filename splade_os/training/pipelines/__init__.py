"""The stages that `train`, `distill` and `adapt` run. Importing any of them needs torch."""
