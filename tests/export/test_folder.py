import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from litgpt import GPT, Config
from litgpt.config import name_to_config
from litgpt.scripts.convert_hf_checkpoint import convert_hf_checkpoint

from tests.drive import files_under, plan, run
from tests.tiny import ARCHITECTURE, FAMILIES, PAGES, TEXTS, plain_ids
from tokenmill.convert import checkpoint, family, gate, weights
from tokenmill.encode.tokenizer import Tokenizer
from tokenmill.errors import UserError
from tokenmill.export.folder import _write_model

MODEL, FINAL = Path("results/models/lm"), Path("results/checkpoints/lm/final")


@pytest.fixture
def config(training):
    return lambda architecture=ARCHITECTURE, **train: training(
        architecture, rows=PAGES[:20], **{"steps": 8, "learning_rate": 0.02} | train
    )


@pytest.mark.parametrize(("architecture", "tied", "model_type"), FAMILIES)
def test_stock_transformers_loads_the_trained_model_and_generates(config, tokenizer, architecture, tied, model_type):
    run(config(architecture, tie_embeddings=tied))
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    loaded = transformers.AutoTokenizer.from_pretrained(MODEL)
    source = GPT(Config.from_checkpoint(FINAL))
    source.load_state_dict(torch.load(FINAL / "lit_model.pth"))
    inputs = loaded("a  42 " + TEXTS[40][:60], return_tensors="pt")
    assert inputs["input_ids"][0].tolist() == plain_ids(tokenizer, ["a  42 " + TEXTS[40][:60]])[0][:-1]
    with torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, source(inputs["input_ids"]), atol=1e-4, rtol=0)
    assert (model.config.model_type, model.config.vocab_size) == (model_type, 600)
    assert (model.get_output_embeddings().weight is model.get_input_embeddings().weight) == tied
    assert model.generate(**inputs, min_new_tokens=3, max_new_tokens=3).shape[1] == inputs["input_ids"].shape[1] + 3
    assert model.generation_config.eos_token_id == loaded.eos_token_id == 1


def test_the_folder_is_safetensors_with_the_tokenizer_file_unchanged_and_rope_in_both_spellings(config, tokenizer):
    run(config())
    assert (MODEL / "model.safetensors").stat().st_mode == (MODEL / "config.json").stat().st_mode
    assert (MODEL / "tokenizer.json").read_bytes() == Path(tokenizer, "tokenizer.json").read_bytes()
    saved = json.loads((MODEL / "config.json").read_text())
    assert saved["rope_theta"] == saved["rope_parameters"]["rope_theta"] == 100_000
    assert not any(str(Path.cwd().parent) in path.read_text() for path in MODEL.glob("*.[jm]*"))


def swap_query_and_key(converted):
    query, key = (f"model.layers.0.self_attn.{letter}_proj.weight" for letter in "qk")
    return converted | {query: converted[key], key: converted[query]}


@pytest.mark.parametrize(
    ("module", "name", "corrupt"),
    [
        (weights, "to_transformers", swap_query_and_key),
        (checkpoint, "is_tied", lambda _: True),
        (family, "transformers_config", lambda fields: fields | {"rms_norm_eps": 1e-6}),
        (family, "transformers_config", lambda f: f | {"rope_theta": 1e4, "rope_parameters": {"rope_theta": 1e4}}),
    ],
    ids=["weights", "tying", "epsilon", "rope base"],
)
def test_the_gate_refuses_a_corrupted_conversion_and_writes_nothing(config, monkeypatch, module, name, corrupt):
    run(config(), skip=["export"])
    right = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: corrupt(right(*arguments)))
    with pytest.raises(UserError, match=r"would be another model.*logits .* differ"):
        run(config(), only=["export"])
    assert files_under("results/models") == []


def test_a_chat_model_learns_only_its_turns_and_is_exported_with_its_template_and_stop_token(chatting, config):
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    models = config(steps=30, batch_size=1)["models"]
    run(chatting([{"messages": turns}], sequence_length=40) | {"models": models})
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, return_tensors="pt")
    answer = transformers.AutoModelForCausalLM.from_pretrained(MODEL).generate(**prompt, max_new_tokens=9)
    answer = answer[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(answer) == "Hi<|im_end|>"
    assert json.loads((FINAL / "training.json").read_text())["tokens"] == 30 * len(answer)


def test_the_gate_refuses_a_tokenizer_that_transformers_rebuilds(config, tokenizer, monkeypatch):
    run(config(), skip=["export"])
    copy = lambda _, folder, more: [(folder / p.name).write_bytes(p.read_bytes()) for p in Path(tokenizer).iterdir()]  # noqa: E731
    monkeypatch.setattr(Tokenizer, "save", copy)
    with pytest.raises(UserError, match="AutoTokenizer gives other ids"):
        run(config(), only=["export"])


@pytest.mark.parametrize("name", ["Gemma-2b", "phi-2", "Mixtral-8x7B-v0.1", "falcon-7b", "OLMo-1B-hf"])
def test_an_architecture_that_cannot_be_exported_is_refused_while_planning(config, name):
    with pytest.raises(UserError, match=r"models\[lm\].architecture: .* cannot be exported"):
        plan(config(name))


def test_every_architecture_of_litgpt_is_mapped_or_refused():
    mapped = set()
    for name in name_to_config:
        try:
            mapped.add(family.transformers_config(Config.from_name(name))["model_type"])
        except UserError as error:
            assert "cannot be exported" in str(error)
    assert mapped == {"llama", "mistral", "qwen2", "qwen3", "gpt_neox"}


def test_blocks_longer_than_the_models_context_are_refused_while_planning(config):
    with pytest.raises(UserError, match=r"block_size\) is 16 tokens, but dataset 'data' has a sequence_length of 32"):
        plan(config(ARCHITECTURE | {"block_size": 16}))


@pytest.mark.hub
def test_a_model_that_amplifies_rounding_passes_the_gate_but_not_with_another_epsilon():
    folder = Path(shutil.copytree(snapshot_download("EleutherAI/pythia-14m"), "pythia-14m"))
    convert_hf_checkpoint(folder, dtype="float32")
    sample = Tokenizer(folder).encode([" ".join(TEXTS[:3])])[0].tolist()
    reference = _write_model(folder, Path("out"), 0, {"sample": sample})
    assert gate.check_logits(gate.load_whole(Path("out")), reference) < 2e-3
    saved = json.loads(Path("out/config.json").read_text())
    Path("out/config.json").write_text(json.dumps(saved | {"layer_norm_eps": 1e-6}))
    with pytest.raises(UserError, match=r"logits .* differ"):
        gate.check_logits(gate.load_whole(Path("out")), reference)
