// Which shards of which parameters a rank holds.
#pragma once

#include <memory>
#include <vector>

#include "lowering/graph/layout.hpp"
#include "lowering/graph/model_graph.hpp"
#include "model/specs/implementation.hpp"
#include "model/specs/precision.hpp"

namespace rankcast::graph {

struct Holding {
  LocalId local = kNone;  // none on another rank, or where Megatron has fused it into another matrix
  Count values = 0;       // LocalParameter::elements, unless it is quantised
};

struct RankParameters {
  std::shared_ptr<const std::vector<Module>> modules;  // the model's, then those of each other model
  std::vector<LocalParameter> parameters;
  std::vector<std::vector<LocalId>> module_weights;
  std::vector<ModuleId> layers;
  std::vector<Holding> holdings;                     // by ParameterId
  std::vector<std::vector<Holding>> other_holdings;  // the same for each of TrainingLoop::other_models
};

RankParameters place_parameters(const Scenario& scenario, const Implementation& code, const RankLayout& layout);

/// Whether it is computed with `first` in one matmul, whose weight then stands under `first` alone.
bool fused_with(const Implementation& code, const Linear& first, const Linear& other);

inline bool is_adapter(const Parameter& parameter) {
  using enum ParameterRole;
  return parameter.role == adapter_in || parameter.role == adapter_out || parameter.role == adapter_scale;
}

/// Under FSDP2 with adapters the head is a unit by itself, which TRL's loss never calls. So that gathers the weight in
/// the type of its shards (trl/trainer/utils.py, add_fused_lm_head: full_tensor).
bool loss_gathers_head(const Scenario& scenario);

/// The type of the embedding, and so of the residual stream.
DType stream_dtype(const Architecture& model, const PrecisionPolicy& types);

}  // namespace rankcast::graph
