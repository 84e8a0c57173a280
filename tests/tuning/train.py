"""Fine-tunes as a scenario says, with the real libraries: train.py SCENARIO.json

record.py runs it under `rankcast dry-run`, which reads no weights and needs no GPU.
"""

import json
import sys
import tempfile
from pathlib import Path

import datasets
import peft
import tokenizers
import torch
import transformers
import trl

job = json.loads(Path(sys.argv[1]).read_text())
folder = tempfile.mkdtemp()
objective, length = job.get("objective", "lm"), job["seq_len"]
prompt = round(length * job.get("prompt_share", 0.25))
samples = 8 * job["gpus"] * job["micro_batch"] * job.get("grad_accum", 1)
uses_trl = job["training_loop"] == "trl"


def arguments():
    settings = {
        "output_dir": folder,
        "max_steps": 8,
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": "none",
        "bf16": True,
        "per_device_train_batch_size": job["micro_batch"],
        "gradient_accumulation_steps": job.get("grad_accum", 1),
        "gradient_checkpointing": job.get("recompute") == "full",
        "deepspeed": job.get("deepspeed"),
    }
    if job["framework"].startswith("fsdp"):
        settings |= {"fsdp": True, "fsdp_config": {"version": int(job["framework"][-1])}}
    return settings


def load_model():
    config = transformers.AutoConfig.for_model(**job["model"])
    config.architectures = [type(config).__name__.replace("Config", "ForCausalLM")]  # TRL builds its reference by it
    config.save_pretrained(folder)
    options = {"dtype": torch.float32 if job["load_dtype"] == "fp32" else torch.bfloat16}
    if job.get("base_bits") == 4:
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16, bnb_4bit_use_double_quant=True
        )
    if objective == "reward":
        return transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1, **options)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def adapters():
    if "lora_rank" not in job:
        return None
    targets = job.get("lora_targets", "all")
    return peft.LoraConfig(
        r=job["lora_rank"],
        task_type="SEQ_CLS" if objective == "reward" else "CAUSAL_LM",
        target_modules="all-linear" if targets == "all" else targets,
        target_parameters=["experts.gate_up_proj", "experts.down_proj"] if job.get("lora_experts") else None,
        lora_dropout=job.get("lora_dropout", 0),
        use_dora=job.get("dora", False),
        modules_to_save=job.get("modules_to_save"),
    )


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[pad]": 0, "[end]": 1, "w": 2}, "w"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[pad]", eos_token="[end]")


def rows(**row):
    return datasets.Dataset.from_list([row] * samples)


class GivenSamples(trl.GRPOTrainer):
    """Stands for an engine on other GPUs, whose completions all have the full length."""

    def _generate_single_turn(self, prompt_ids, *_, **__):
        return [[2] * (length - prompt - 1) + [1] for _ in prompt_ids], None, None


def trl_trainer():
    question, answer = "w " * prompt, "w " * (length - prompt - 1)  # the trainers add the last token
    extra = {}
    if objective == "lm":
        trainer, config, data = (
            trl.SFTTrainer,
            trl.SFTConfig(max_length=length, **arguments()),
            rows(input_ids=[2] * length),
        )
    elif objective == "dpo":
        precomputed = job.get("reference") == "precomputed"
        trainer, config = (
            trl.DPOTrainer,
            trl.DPOConfig(max_length=length, precompute_ref_log_probs=precomputed, **arguments()),
        )
        data = rows(prompt=question, chosen=answer, rejected=answer)
        extra = {} if precomputed else {"ref_model": load_model()}
    elif objective == "kto":
        trainer, config = trl.KTOTrainer, trl.KTOConfig(max_length=length, **arguments())
        data = rows(prompt=question, completion=answer, label=True)
    elif objective == "reward":
        trainer, config = trl.RewardTrainer, trl.RewardConfig(max_length=length, **arguments())
        data = rows(chosen=question + answer, rejected=question + answer)
    else:
        trainer, data = GivenSamples, rows(prompt=question)
        config = trl.GRPOConfig(num_generations=2, max_completion_length=length - prompt, beta=0.04, **arguments())
        extra = {"reward_funcs": lambda completions, **_: [float(index % 2) for index in range(len(completions))]}
    return trainer(
        load_model(), args=config, train_dataset=data, processing_class=tokenizer(), peft_config=adapters(), **extra
    )


def plain_trainer():
    config = transformers.TrainingArguments(**arguments())  # first, so that ZeRO-3 builds the model sharded
    model = load_model()
    if job.get("base_bits") == 4 and job["load_dtype"] == "fp32":
        model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    if "lora_rank" in job:
        model = peft.get_peft_model(model, adapters())
    return transformers.Trainer(model, config, train_dataset=rows(input_ids=[2] * length, labels=[2] * length))


(trl_trainer() if uses_trl else plain_trainer()).train()
