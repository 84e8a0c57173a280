// Traces scenarios that tests write as JSON, and sums up their passes.
#pragma once

#include <algorithm>
#include <string>
#include <variant>

#include "lowering/graph/model_graph.hpp"
#include "model/resolve.hpp"

namespace rankcast::test {

/// `keys` is the inside of a JSON object.
inline Scenario scenario_of(const std::string& keys) {
  return resolve_scenario({.keys = parse_json("{" + keys + "}"),
                           .defaults = Value::object({{"gpus", 1}, {"seq_len", 64}, {"model", "tiny-llama"}})})
      .scenario;
}

inline ModelGraph traced(const std::string& keys, Rank rank = 0) {
  const Scenario scenario = scenario_of(keys);
  return trace_model(scenario, Placement(scenario, rank));
}

struct PassBytes {
  Bytes kept = 0, peak = 0;
};

inline PassBytes bytes_of(const ModelGraph& graph, const Pass& pass, Tier tier = Tier::device) {
  PassBytes bytes;
  for (const Op& op : pass.ops) {
    if (op.kind != OpKind::allocate && op.kind != OpKind::release) continue;
    const Buffer& buffer = graph.tables.buffers[op.subject];
    if (buffer.tier != tier) continue;
    bytes.kept += graph.tables.expected(buffer.bytes) * (op.kind == OpKind::allocate ? 1 : -1);
    bytes.peak = std::max(bytes.peak, bytes.kept);
  }
  return bytes;
}

inline Bytes saved_bytes(const ModelGraph& graph) { return bytes_of(graph, graph.chunks[0].forward).kept; }

/// Multiply-accumulates of the matmuls with weights.
inline Count matmul_macs(const ModelGraph& graph, const Pass& pass) {
  const Program& tables = graph.tables;
  Count macs = 0;
  for (const Op& op : pass.ops) {
    if (op.kind != OpKind::kernel) continue;
    if (const auto* dense = std::get_if<kernel::Matmul>(&tables.kernels[op.subject])) {
      if (dense->batch == 1) macs += tables.expected(dense->m) * dense->n * tables.expected(dense->k);
    } else if (const auto* grouped = std::get_if<kernel::GroupedMatmul>(&tables.kernels[op.subject])) {
      macs += tables.expected(grouped->rows) * grouped->n * grouped->k;
    }
  }
  return macs;
}

inline Count calls_of(const ModelGraph& graph, const Pass& pass, CollectiveKind kind) {
  return std::ranges::count_if(pass.ops, [&](const Op& op) {
    return op.kind == OpKind::collective && graph.tables.collectives[op.subject].kind == kind;
  });
}

}  // namespace rankcast::test
