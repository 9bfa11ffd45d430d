"""What a trained folder says about itself: a model card, and a plot of the run."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from splade_os.training.engine.loop import History

_PANELS = {"loss": "_loss", "terms": "_terms", "held-out quality": "@10"}
# An untrained model starts far above where it ends.
_TALLEST_LINEAR = {"loss": 50, "terms": 2000, "held-out quality": 1}


def write_card(folder: Path, record: dict[str, Any], model_labelled: bool) -> None:
    """Write the model card from the contents of `training.json`. `model_labelled` is about the triples."""
    before, after = record["before"], record["after"]
    lines = [
        "---\nlibrary_name: sentence-transformers\npipeline_tag: feature-extraction",
        "tags: [sparse-encoder, splade]\n---\n\n# A SPLADE model\n",
        f"Trained with splade_os from `{record['base_model']}`, on {record['triples']:,} triples. The licences of",
        f"that model and of the data apply to it. The checkpoint of step {record['step']:,} was kept.\n",
        "Give this folder to `splade-os backfill --model`, or to sentence-transformers' `SparseEncoder`.\n",
        *(["The triples that it learnt from are model-labelled: a cross-encoder judged them.\n"] * model_labelled),
        *(["The margins that it learnt from are model-labelled.\n"] if record["settings"]["loss"] != "ranking" else []),
        "| Setting | Value |\n|---|---|",
        *(f"| {key} | {value} |" for key, value in (record["head"] | record["settings"]).items() if value is not None),
    ]
    if after:
        lines += [
            f"\n{record['validation_queries']} queries were held out, and each ranked the documents of all of them.",
            "That is easier than searching a whole collection.\n\n| | Before | After |\n|---|---|---|",
            *(f"| {name} | {round(before[name], 3):,} | {round(after[name], 3):,} |" for name in after),
        ]
    (folder / "README.md").write_text("\n".join([*lines, "\n![The run](training.png)\n"]))


def plot_history(history: History, file: Path) -> None:
    """Plot the losses, the terms per vector and the held-out quality, step by step."""
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    names = dict.fromkeys(name for entry in history for name in entry)
    for panel, (title, ending) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
        for name in (name for name in names if name.endswith(ending)):
            points = [(entry["step"], entry[name]) for entry in history if name in entry]
            panel.plot(*zip(*points, strict=True), "o--" if name.startswith("validation") else "-", label=name)
            panel.legend()
        panel.set(title=title, xlabel="step")
        if panel.dataLim.ymax > _TALLEST_LINEAR[title]:
            panel.set_yscale("symlog")
    figure.savefig(file)
