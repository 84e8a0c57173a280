"""Writes families.jsonl: the parameters that transformers registers for a shallow model of each family.

Keys that a config leaves out take the defaults of transformers' classes, so those are recorded too.
Run it by hand, with torch and transformers 5.27 installed, after adding a family.
"""

from __future__ import annotations

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers

PLAIN = """llama granite smollm3 mistral phi3 glm4 olmo2 olmo3 gemma gemma2 gemma3_text qwen2 qwen2_moe qwen3
    qwen3_moe mixtral olmoe granitemoe gpt_oss llama4_text gpt2 gpt_neox opt bloom falcon mpt starcoder2
    phi cohere cohere2 ministral3 apertus gptj minimax_m2 mimo_v2_flash ernie4_5 ernie4_5_moe
    glm4_moe_lite mistral4 deepseek_v32 glm_moe_dsa gemma4_text mamba falcon_mamba mamba2 falcon_h1
    granitemoehybrid gemma4_unified_text qwen4_text minimax_m3_vl_text olmo_hybrid cwm seed_oss olmo arcee glm
    vaultgemma exaone4 stablelm gpt_bigcode sarvam_mla youtu minicpm3 sarvam_moe solar_open exaone_moe hy_v3 afmoe
    laguna mellum flex_olmo phimoe"""
MULTIMODAL = """gemma3 llama4 llava llava_next llava_onevision paligemma mistral3 qwen2_vl qwen2_5_vl qwen3_vl
    qwen3_vl_moe qwen3_5 qwen3_5_moe kimi_k25 gemma4 qwen4 qwen4_moe minimax_m3_vl glm4v glm46v glm4v_moe internvl
    idefics3 smolvlm lfm2_vl aya_vision"""
# Where the defaults of a tower and of its language model do not fit together.
TEXT_SIZES = {family: {"hidden_size": 3584} for family in MULTIMODAL.split() if family.startswith(("qwen2", "qwen3"))}
TEXT_SIZES |= {"paligemma": {"hidden_size": 2048}, "glm4v_moe": {"head_dim": 128}}
MIXED = {"layer_types": ["linear_attention", "full_attention"]}
VARIANTS: list[dict[str, Any]] = [
    {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "head_dim": 64},
    {"model_type": "mistral", "attention_bias": True},
    {"model_type": "deepseek_v2", "num_experts_per_tok": 6, "q_lora_rank": None, "first_k_dense_replace": 1},
    {"model_type": "deepseek_v3", "first_k_dense_replace": 1, "attention_bias": True},
    {"model_type": "glm4_moe", "head_dim": 128},
    {"model_type": "glm4_moe", "head_dim": 128, "use_qk_norm": True, "attention_bias": True},
    {"model_type": "qwen3_moe", "mlp_only_layers": [0]},
    {"model_type": "llama4_text", "interleave_moe_layer_step": 2},
    {"model_type": "falcon", "new_decoder_architecture": True, "num_attention_heads": 8, "num_kv_heads": 2},
    {"model_type": "falcon", "parallel_attn": False, "multi_query": False, "alibi": True, "bias": True},
    {"model_type": "opt", "do_layer_norm_before": False, "word_embed_proj_dim": 512},
    {"model_type": "opt", "layer_norm_elementwise_affine": False, "_remove_final_layer_norm": True},
    {"model_type": "phi", "qk_layernorm": True},
    {"model_type": "cohere", "use_qk_norm": True},
    {"model_type": "hunyuan_v1_moe", "head_dim": 128, "num_experts": 4, "moe_topk": [2, 2]},
    {"model_type": "glm_moe_dsa", "index_topk_pattern": "FS", "first_k_dense_replace": 1},
    {"model_type": "deepseek_v4", "compress_ratios": [0, 4]},
    {"model_type": "deepseek_v4", "hc_mult": 2},
    {"model_type": "gemma4_text", "attention_k_eq_v": True, "num_global_key_value_heads": 2, "enable_moe_block": True}
    | {"num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 64, "hidden_size_per_layer_input": 0},
    {"model_type": "gemma4_text", "num_kv_shared_layers": 1, "use_double_wide_mlp": True}
    | {"layer_types": ["full_attention"] * 2},
    {"model_type": "qwen3_next", **MIXED},
    {"model_type": "qwen3_5_text", "full_attention_interval": 2},
    {"model_type": "kimi_linear", "linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2], "num_heads": 8}},
    {"model_type": "jamba", "attn_layer_period": 2, "attn_layer_offset": 1},
    {"model_type": "bamba", "attn_layer_indices": [1]},
    {"model_type": "falcon_h1", "mamba_rms_norm": True, "projectors_bias": True, "mamba_d_ssm": None},
    {"model_type": "granitemoehybrid", "num_local_experts": 0, "layer_types": ["mamba", "attention"]},
    {"model_type": "nemotron_h"},
    {"model_type": "hunyuan_v1_dense", "head_dim": 128},
    {"model_type": "ministral", "head_dim": 128},
    {"model_type": "nemotron_h", "hybrid_override_pattern": "ME", "moe_latent_size": 512, "mlp_bias": True},
    {"model_type": "lfm2", "full_attn_idxs": [1], "conv_bias": True},
    {"model_type": "lfm2_moe", "layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    {"model_type": "qwen4_text", **MIXED},
    {"model_type": "qwen4_moe_text", "ple_layer_ids": [1, 2], "layer_types": ["linear_attention"] * 2}
    | {"eos_token_id": 1},
    {"model_type": "qwen4_exp_text", "indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 256, **MIXED}
    | {"indexer_budget": 512, "indexer_compress_ratio": 4, "hc_count": 2},
    {"model_type": "minimax_m3_vl_text", "moe_layer_freq": [0, 1]}
    | {"sparse_attention_config": {"sparse_attention_freq": [0, 1], "sparse_index_dim": 64}},
    {"model_type": "nemotron", "num_key_value_heads": 8},
    {"model_type": "dots1", "n_routed_experts": 8, "n_shared_experts": 2, "num_experts_per_tok": 2},
    {"model_type": "laguna", "num_attention_heads_per_layer": [48, 64], "gating": "per-element"},
    {"model_type": "stablelm", "use_parallel_residual": True, "use_qkv_bias": True},
    {"model_type": "phimoe", "attention_bias": True, "lm_head_bias": True},
]


def record(config: dict[str, Any]) -> dict[str, Any]:
    keys = copy.deepcopy(config)
    loaded = transformers.CONFIG_MAPPING[keys.pop("model_type")](**keys)
    multimodal = "text_config" in config
    factory = transformers.AutoModelForImageTextToText if multimodal else transformers.AutoModelForCausalLM
    if config["model_type"] == "mistral4":  # which AutoModelForCausalLM does not list
        factory = transformers.AutoModelForPreTraining
    with torch.device("meta"):
        model = factory.from_config(loaded)
    parameters = [f"{name} {'x'.join(map(str, each.shape))}" for name, each in model.named_parameters()]
    return {"config": config, "parameters": parameters}


def main() -> None:
    layers = {"num_hidden_layers": 2}
    configs: list[dict[str, Any]] = [{"model_type": family, **layers} for family in PLAIN.split()]
    configs += [{**variant, **layers} for variant in VARIANTS]
    for family in MULTIMODAL.split():
        tower = {"depth" if family.startswith(("qwen", "glm")) else "num_hidden_layers": 1}
        configs.append(
            {"model_type": family, "text_config": layers | TEXT_SIZES.get(family, {}), "vision_config": tower}
        )
    configs.append({"model_type": "gemma4", "text_config": layers, "audio_config": {"num_hidden_layers": 1}})
    configs.append({"model_type": "gemma4_unified", "text_config": layers, "vision_config": {}, "audio_config": {}})
    wide = {"num_hidden_layers": 1, "norm_type": "rms_norm", "use_qk_norm": True, "attention_bias": True}
    configs.append({"model_type": "internvl", "text_config": layers, "vision_config": wide})
    lines = (json.dumps(record(config), separators=(",", ":")) + "\n" for config in configs)
    Path(__file__).with_name("families.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
