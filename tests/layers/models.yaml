# A small model for each kind of layer. layers_test.cpp lowers each under every framework and cut, except those that
# it `refuses`, and adds the widths that all share.
delta net:
  model: {model_type: qwen3_5_text, layer_types: [linear_attention, full_attention], linear_num_key_heads: 4, linear_num_value_heads: 8}
  refuses: [deepspeed cp]
packed delta net:
  model: {model_type: qwen3_next, layer_types: [linear_attention, full_attention], linear_num_key_heads: 4, linear_num_value_heads: 4}
  refuses: [deepspeed cp]
split delta net:
  model: {model_type: olmo_hybrid}
  refuses: [deepspeed cp]
delta attention:
  model: {model_type: kimi_linear, linear_attn_config: {full_attn_layers: [2], num_heads: 4, head_dim: 16}}
  refuses: [deepspeed cp]
mamba:
  model: {model_type: jamba, attn_layer_period: 2, attn_layer_offset: 1}
  refuses: [cp]
mamba-2 beside attention:
  model: {model_type: falcon_h1, mamba_d_ssm: 128, mamba_n_heads: 8, mamba_n_groups: 2, mamba_d_state: 16, mamba_chunk_size: 32}
  refuses: [deepspeed cp]
mamba-2 and latent experts:
  model: {model_type: nemotron_h, hybrid_override_pattern: "ME*-", mamba_num_heads: 8, n_groups: 2, moe_latent_size: 32}
  refuses: [deepspeed cp]
short convolution:
  model: {model_type: lfm2, full_attn_idxs: [1]}
  refuses: [deepspeed cp]
indexer of tokens:
  model: {model_type: glm_moe_dsa, index_topk: 32, index_topk_pattern: FS, first_k_dense_replace: 1}
  refuses: [deepspeed cp]
indexer of blocks:
  model: {model_type: minimax_m3_vl_text, layer_types: [full_attention, indexed_attention], index_block_size: 8, index_topk_blocks: 2, rotary_dim: 8}
  refuses: [deepspeed cp]
compressed attention:
  model: {model_type: deepseek_v4, compress_ratios: [4, 128], o_groups: 2, index_topk: 8, sliding_window: 16, hc_sinkhorn_iters: 2}
  refuses: [tp, deepspeed cp]
gated streams:
  model: {model_type: qwen4_text, layer_types: [linear_attention, indexed_attention], indexer_budget: 32}
  refuses: [deepspeed cp]
n-grams:
  model: {model_type: qwen4_moe_text, layer_types: [linear_attention, linear_attention], ple_layer_ids: [2], ngram_vocab_size_base: 100}
  refuses: [deepspeed cp, sequence_parallel]
shared keys and per-layer inputs:
  model: {model_type: gemma4_text, layer_types: [full_attention, full_attention], num_kv_shared_layers: 1, global_head_dim: 32, vocab_size_per_layer_input: 256}
  refuses: [pp]
sinks:
  model: {model_type: mimo_v2_flash, num_key_value_heads: 2, sliding_window: 16, v_head_dim: 8}
gates by head:
  model: {model_type: laguna, layer_types: [full_attention, sliding_attention], num_attention_heads_per_layer: [4, 8], sliding_window: 16}
gates by channel:
  model: {model_type: afmoe}
chunks:
  model: {model_type: llama4_text, attention_chunk_size: 32}
norms after the sum:
  model: {model_type: opt, do_layer_norm_before: false, word_embed_proj_dim: 32}
norms without scales:
  model: {model_type: olmo}

tower with taps: {model: {model_type: qwen3}, tower: {model_type: qwen3_vl, vision_config: {deepstack_visual_indexes: [0]}}}
tower with windows: {model: {model_type: qwen2}, tower: {model_type: qwen2_5_vl, vision_config: {window_size: 28}}}
tower with a block unused: {model: {model_type: llama}, tower: {model_type: llava}}
tower with a pooling head: {model: {model_type: llama}, tower: {model_type: gemma3, mm_tokens_per_image: 4, vision_config: {image_size: 64}}}
tower with a gated projector: {model: {model_type: glm4v_text}, tower: {model_type: glm4v, vision_config: {out_hidden_size: 64}}}
tower with layer scales: {model: {model_type: qwen2}, tower: {model_type: internvl}}
tower without blocks: {model: {model_type: llama}, tower: {model_type: gemma4_unified, vision_config: {mm_embed_dim: 64, output_proj_dims: 64}, audio_config: {}}}
tower beside one for sound: {model: {model_type: llama}, tower: {model_type: gemma4, vision_config: {num_key_value_heads: 4}, audio_config: {num_hidden_layers: 1}}}
