"""A model's figures from tokenmill, beside those of the `lm_eval` command on the same files.

    pip install -e '.[eval]'
    python benchmarks/harness.py FOLDER

FOLDER has arc-easy.jsonl (query, choices, gold), lambada.jsonl (context, continuation) and blimp.jsonl (sentence_good,
sentence_bad). The harness is given the model by its own name, not our export of it.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import jobs
import yaml

_TASKS: dict[str, dict[str, Any]] = {
    "arc-easy": {
        **{"output_type": "multiple_choice", "doc_to_text": "{{query}}\nAnswer:", "doc_to_choice": "choices"},
        **{"doc_to_target": "gold"},
    },
    "lambada": {"output_type": "loglikelihood", "doc_to_text": "context", "doc_to_target": " {{continuation}}"},
    "blimp": {
        **{"output_type": "multiple_choice", "doc_to_text": "", "doc_to_target": 0},
        **{"doc_to_choice": "{{[sentence_good, sentence_bad]}}"},
    },
}


def write_task(name: str, data: Path, **settings: Any) -> str:
    task = {"task": f"own_{name}", "dataset_path": "json", "test_split": "test", **(settings or _TASKS[name])}
    Path(path := f"tasks/{name}.yaml").parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump(task | {"dataset_kwargs": {"data_files": {"test": str(data)}}}))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--limit", type=int, default=200, help="items of each file")
    given = parser.parse_args()
    with jobs.scratch_folder():
        evaluations = [{"name": name, "task": write_task(name, given.folder / f"{name}.jsonl")} for name in _TASKS]
        passages, whole = given.folder / "lambada.jsonl", {"doc_to_text": "", "doc_to_target": "context"}
        write_task("text", passages, output_type="loglikelihood_rolling", **whole)
        evaluations.append({"name": "text", "source": "passages"})
        config = {
            "sources": [{"name": "passages", "path": str(passages), "text": "context"}],
            "models": [{"name": "it", "init_from": given.model}],
            "evaluations": [each | {"limit": given.limit} for each in evaluations],
        }
        jobs.snakemake(config, "evaluate")
        command = [sys.executable, "-m", "lm_eval", "--model_args", f"pretrained={given.model},dtype=float32"]
        command += ["--include_path", "tasks", "--tasks", ",".join(f"own_{each['name']}" for each in evaluations)]
        command += ["--limit", str(given.limit), "--device", "cpu", "--output_path", "theirs"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(done.stderr)
        theirs = json.loads(next(Path("theirs").rglob("results*.json")).read_bytes())["results"]
        print(f"{'':26}{'tokenmill':>12}{'harness':>12}")
        for name in (each["name"] for each in evaluations):
            ours = json.loads(Path(f"results/evaluations/it/{name}.json").read_bytes())
            for metric in ours["higher_is_better"]:
                print(f"{name:10}{metric:16}{ours[metric]:12.6f}{theirs[f'own_{name}'][f'{metric},none']:12.6f}")


if __name__ == "__main__":
    main()
