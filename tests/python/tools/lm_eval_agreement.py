"""Runs lm-eval on baton and on transformers, with and without the chat template, and compares every
log-likelihood. Needs PyTorch, transformers and lm-eval[api].

    python -m tools.lm_eval_agreement HuggingFaceTB/SmolLM2-135M-Instruct [FLAGS OF BATON'S]
"""

import json
import sys
import tempfile
from pathlib import Path

import lm_eval
import numpy as np
from lm_eval.tasks import TaskManager

from support.serving import Server

CAPITALS = {
    **{"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Egypt": "Cairo", "Peru": "Lima"},
    **{"Spain": "Madrid", "Kenya": "Nairobi", "Norway": "Oslo", "Cuba": "Havana"},
    **{"Greece": "Athens", "Austria": "Vienna", "Portugal": "Lisbon"},
}


def write_task(folder):
    """Its answers are whole sentences, after which a chat model's likeliest token ends the turn."""
    cities = list(CAPITALS.values())
    with (folder / "data.jsonl").open("w") as data:
        for number, country in enumerate(CAPITALS):
            offered = [cities[(number + step - number % 4) % len(cities)] for step in range(4)]
            choices = [f"The capital of {country} is {city}" for city in offered]
            for ending in ("", "."):
                row = {"question": f"What is the capital of {country}?", "label": number % 4}
                print(json.dumps(row | {"choices": [c + ending for c in choices]}), file=data)
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "data.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "capitals.yaml").write_text(json.dumps(task))


def evaluate(tasks, chat, kind, **arguments):
    result = lm_eval.simple_evaluate(
        kind, arguments, ["capitals"], task_manager=tasks, apply_chat_template=chat, batch_size=8
    )
    answers = [a for sample in result["samples"]["capitals"] for a in sample["filtered_resps"]]
    return result["results"]["capitals"]["acc,none"], np.array(answers, dtype=float)


def main(repository, *flags):
    with tempfile.TemporaryDirectory() as folder, Server(repository, *flags) as server:
        write_task(Path(folder))
        tasks = TaskManager(include_path=folder, include_defaults=False)
        url = f"{server.url}/v1/completions"
        for chat in (False, True):
            own, ours = evaluate(tasks, chat, "local-completions", model=repository, base_url=url)
            true, theirs = evaluate(
                tasks, chat, "hf", pretrained=repository, dtype="float32", device="cpu"
            )
            errors = np.abs(ours - theirs)
            print(
                f"chat template {chat}: accuracy {own:.3f} against {true:.3f}; {len(errors)} "
                f"log-likelihoods (mean {theirs[:, 0].mean():.1f}) differ by "
                f"{errors[:, 0].mean():.4f} on average and {errors[:, 0].max():.4f} at most; "
                f"greedy flags differ in {errors[:, 1].sum():.0f}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
