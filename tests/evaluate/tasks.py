"""Task files over the demo's pages."""

from pathlib import Path

import yaml

from tests.tiny import TEXTS, write_jsonl

ITEMS = [
    {"query": " ".join(words[:10]), "choices": [" ".join(words[10:14]), "not at all", "a b"], "gold": at % 3}
    for at, words in enumerate(map(str.split, TEXTS[:20]))
]


def write_task(name, rows, **settings):
    write_jsonl(f"tasks/{name}.jsonl", rows)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": f"tasks/{name}.jsonl"}}}
    Path(path := f"tasks/{name}.yaml").write_text(
        yaml.safe_dump({"task": name, "test_split": "test"} | data | settings)
    )
    return path


def choice_task(name="choose", rows=ITEMS):
    prompt = {"doc_to_text": "query", "doc_to_choice": "choices", "doc_to_target": "gold"}
    metrics = [{"metric": metric, "aggregation": "mean", "higher_is_better": True} for metric in ("acc", "acc_norm")]
    return write_task(name, rows, output_type="multiple_choice", metric_list=metrics, **prompt)
