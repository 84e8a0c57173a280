"""A model folder without weights, and data for it."""

import json

from jobs import LLAMA


def write_model(folder, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    config = LLAMA | {"architectures": ["LlamaForCausalLM"], "dtype": "bfloat16", "num_hidden_layers": 2} | changes
    words = {"type": "WordLevel", "vocab": {"<pad>": 0, "<unk>": 1, "<eos>": 2, "a": 3}, "unk_token": "<unk>"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": words}
    special = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "eos_token": "<eos>"}
    for name, content in (("config", config), ("tokenizer", tokenizer), ("tokenizer_config", special)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_texts(folder, words=1024, rows=256):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.jsonl").write_text((json.dumps({"text": " a" * words}) + "\n") * rows)
    return folder
