// A model as data: its modules and parameters, named and ordered as transformers registers them, and the stacks of
// blocks and the heads that use them. Few files need to see inside a block, and those include layers/sublayer.hpp.
#pragma once

#include <string>
#include <vector>

#include "base/value.hpp"
#include "model/layers/moe.hpp"

namespace rankcast {

struct Sublayer;  // layers/sublayer.hpp
struct Tower;     // layers/tower.hpp

/// The unit that is checkpointed, sharded by FSDP and placed on a stage.
struct Block {
  ModuleId module = kNone;
  std::vector<Sublayer> sublayers;  // in the order in which they run
  double residual_dropout = 0;
};

/// One depth of multi-token prediction. It reads the last hidden state and the embeddings of the tokens one further on,
/// and the model's head and loss then read its result.
struct Predictor {
  ModuleId module = kNone;  // holds all of these
  Norm embedding_norm, hidden_norm;
  Linear projection;  // from the two side by side
  Block block;
  Norm final_norm;
};

/// Gemma 4's second embedding, of which each block reads a slice.
struct PerLayerEmbeddings {
  Embedding table;
  Linear projection;  // of the first embedding, which is added to it
  Norm norm;
};

struct Architecture {
  std::string name;    // a preset's name or the file's path
  std::string family;  // model_type of the language model
  Value config;        // the whole config.json, which may hold secrets; reports get stored_config()
  std::vector<Module> modules;
  std::vector<Parameter> parameters;

  Count hidden = 0;
  Count vocab = 0;
  Count max_positions = 0;  // 0: no limit stated
  Count streams = 1;        // the residual stream is this many times `hidden` wide
  double rope_theta = 10000;
  double init_stddev = 0.02;
  double embedding_dropout = 0;
  bool scaled_embedding = false;
  bool alibi = false;
  bool executable = false;  // the executor has all its kernels
  bool logit_softcap = false;

  ModuleId trunk = kNone;   // holds the embeddings, the decoder and its final norm
  ModuleId rotary = kNone;  // makes the rotary tables, once in a forward pass

  std::vector<Tower> towers;  // the stacks that turn images and sound into tokens
  Embedding tokens;
  Embedding positions;  // learned
  Norm embedding_norm;
  Linear project_in;  // from embeddings that are narrower than the layers (OPT-350M)
  PerLayerEmbeddings per_layer;

  std::vector<Block> blocks;  // the decoder

  HyperConnection stream_merger;
  Norm final_norm;
  Linear project_out;
  Linear head;  // tied where head.weight == tokens.weight
  std::vector<Predictor> predictors;

  [[nodiscard]] bool tied() const { return head.weight == tokens.weight; }
};

/// The decoder's, then the predictors', then the towers'. LocalParameter::layer is an index into these.
std::vector<const Block*> all_blocks(const Architecture& model);
/// The modules that run after the decoder's last block, each with all below it; the predictors are not among them.
std::vector<ModuleId> output_modules(const Architecture& model);

/// The decoder's, then the predictors'.
std::vector<const Moe*> moe_layers(const Architecture& model);
/// Null where it has none.
const Moe* experts_of(const Block& block);
const Moe* first_experts(const Architecture& model);
inline bool has_experts(const Architecture& model) { return first_experts(model) != nullptr; }
/// Shared experts count.
bool has_dense_mlp(const Architecture& model);
bool has_dropout(const Architecture& model);

Count parameter_count(const Architecture& model);
/// Those that one token passes through: of routed experts, only top_k.
Count active_parameter_count(const Architecture& model);

}  // namespace rankcast
