// The embedding, a block and what follows the last one, in the order of transformers' modeling files.
#include <array>
#include <span>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/fused_function.hpp"
#include "lowering/graph/hyper_connection.hpp"
#include "lowering/graph/layers.hpp"
#include "lowering/graph/linear.hpp"
#include "lowering/graph/mixers.hpp"
#include "lowering/graph/recompute.hpp"
#include "lowering/graph/views.hpp"
#include "lowering/graph/vision.hpp"
#include "model/layers/tower.hpp"

namespace rankcast::graph {
namespace {

Tensor look_up(Tracer& t, const Tensor& ids, const Embedding& embedding, Count first_row) {
  const ModuleCall call(t, embedding.module);
  const Tensor table = t.weight(embedding.weight);
  kernel::Embed kernel{Direction::forward, t.model.parameters[embedding.weight].shape.back(), first_row};
  Tensor y = t.compute(kernel, "embeddings", {table.dtype, ids.rows(), kernel.width}, {ids, table});
  kernel.direction = Direction::backward;
  // With checkpointing, transformers has a frozen embedding's output require a gradient (enable_input_require_grads).
  if (!table.tracked() && t.tape.recording && t.code.tracks_embeddings && &embedding == &t.model.tokens) {
    t.tape.push({&y, 1}, {}, [](Step&) {});
    return y;
  }
  return t.tape.record(std::move(y), {table.slot}, [&t, kernel, ids, shape = table.shape()](Step& step) {
    step.dx[0] = t.compute(kernel, "embedding gradient", shape, {ids, step.dy[0]});
  });
}

Tensor add_learned_positions(Tracer& t, const Tensor& x, DType id_type) {
  const Count rows = t.code.broadcasts_positions ? t.layout.length : t.layout.tokens();
  const Tensor ids =
      t.compute(kernel::Positions{t.layout.length, t.layout.first_position}, "positions", {id_type, rows}, {});
  const Tensor positions = look_up(t, ids, t.model.positions, 0);
  return add(t, x, positions, "embeddings");
}

Tensor embed_text(Tracer& t, const Tensor& tokens) {
  const Architecture& model = t.model;
  const bool scatters_late = t.layout.sequence_parallel && (model.positions || model.embedding_norm);
  Tensor x = look_up(t, tokens, model.tokens, t.layout.vocabulary.first_token);
  if (scatters_late) {
    t.builder.all_reduce(t.group(GroupRole::tensor), x);
  } else if (t.layout.vocabulary_parallel) {
    x = leave_tensor_region(t, std::move(x));
  }
  if (model.scaled_embedding) x = scale(t, x);
  if (model.project_in) x = linear(t, x, model.project_in, "embeddings");
  if (model.positions) x = add_learned_positions(t, x, tokens.dtype);
  x = normalize(t, x, model.embedding_norm);
  if (scatters_late) x = keep_own_rows(t, x);
  return dropout(t, x, model.embedding_dropout);
}

/// modeling_gemma4.py, Gemma4TextModel.project_per_layer_inputs.
Tensor embed_per_layer(Tracer& t, const Tensor& tokens, const Tensor& embedded) {
  const PerLayerEmbeddings& parts = t.model.per_layer;
  Tensor own = scale(t, look_up(t, tokens, parts.table, 0));
  if (t.layout.sequence_parallel) own = keep_own_rows(t, own);
  Tensor projected = scale(t, linear(t, embedded, parts.projection, "per-layer inputs"));
  projected = normalize(t, projected, parts.norm);
  return scale(t, add(t, projected, own, "per-layer inputs"));
}

/// modeling_qwen4_exp.py, Qwen4ExpTextPLELayer.forward.
Tensor embed_ngrams(Tracer& t, const Tensor& streams, const NgramEmbedding& ngrams) {
  const ModuleCall call(t, ngrams.module);
  const Count heads = ngrams.key.in / t.model.parameters[ngrams.table.weight].shape.back();
  const Tensor ids = t.pointwise("n-gram ids", {DType::int64, streams.rows() * heads}, {});
  const Tensor embedded = look_up(t, ids, ngrams.table, 0).reshaped(ngrams.key.in);
  const Tensor key = normalize(t, linear(t, embedded, ngrams.key, "key"), ngrams.key_norm);
  const Tensor value = linear(t, embedded, ngrams.value, "value");
  const Tensor query = normalize(t, streams, ngrams.query_norm);
  const Tensor match = reduce_to(t, multiply(t, key, query), streams.shape().wide(t.model.streams));
  const Tensor gated = apply_fused(t, {function_of_output(t, match, "sigmoid"), value},
                                   {.name = "gated value", .output = streams.shape()});
  return add(t, gated, convolve(t, normalize(t, gated, ngrams.convolution_norm), ngrams.convolution, true));
}

struct LayerTrace {
  Tracer& t;
  const Tensor& x;
  const SharedTables& tables;

  Tensor operator()(const Attention& attention) const { return self_attention(t, x, attention, tables); }
  Tensor operator()(const CompressedAttention& attention) const {
    return compressed_attention(t, x, attention, tables);
  }
  Tensor operator()(const DeltaNet& net) const { return mix(t, x, net); }
  Tensor operator()(const Mamba& mamba) const { return mix(t, x, mamba); }
  Tensor operator()(const Mamba2& mamba) const { return mix(t, x, mamba); }
  Tensor operator()(const ShortConvolution& mixer) const { return mix(t, x, mixer); }
  Tensor operator()(const NgramEmbedding& ngrams) const { return embed_ngrams(t, x, ngrams); }
  Tensor operator()(const Mlp& mlp) const { return feed_forward(t, x, mlp); }
  Tensor operator()(const Moe& moe) const { return mixture_of_experts(t, x, moe); }

  Tensor operator()(const PerLayerInput& input) const {
    const Tensor gate = function_of_input(t, linear(t, x, input.gate, "per-layer gate"), "activation");
    const Tensor& all = tables.side.per_layer;
    const Tensor gated = multiply(t, gate, narrow(t, all, all.shape().wide(gate.width)));
    return linear(t, gated, input.projection, "per-layer output");
  }
};

Tensor result_of(Tracer& t, Tensor hidden, const Sublayer& sublayer, const SharedTables& tables) {
  hidden = std::visit(LayerTrace{t, hidden, tables}, sublayer.layer);
  return normalize(t, hidden, sublayer.after);
}

/// Transformer Engine has the norm inside the first linear layer, but before latent attention and experts
/// (megatron/core/models/gpt/gpt_layer_specs.py).
bool norms_inside(const Tracer& t, const Layer& layer) {
  const Attention* attention = std::get_if<Attention>(&layer);
  const bool separate = std::holds_alternative<Moe>(layer) || std::holds_alternative<CompressedAttention>(layer) ||
                        (attention != nullptr && attention->latent);
  return t.code.transformer_engine && !separate;
}

/// With the recomputation of megatron/core/transformer/transformer_layer.py, TransformerLayer.
Tensor run_sublayer(Tracer& t, const Tensor& input, const Sublayer& sublayer, const SharedTables& tables) {
  const EnumSet<RecomputedModule> recomputed = t.scenario.recompute_modules;
  const bool inside = norms_inside(t, sublayer.layer);
  const Norm none;
  const Norm& outer_norm = inside ? none : sublayer.before;
  CheckpointWithoutOutput normed(t, outer_norm && recomputed.contains(RecomputedModule::layernorm));
  Tensor hidden = normed.run({&input, 1}, [&](std::span<const Tensor> x) { return normalize(t, x[0], outer_norm); });
  if (std::holds_alternative<Mlp>(sublayer.layer) && recomputed.contains(RecomputedModule::mlp)) {
    hidden = checkpoint(t, {&hidden, 1}, Rerun::whole, [&t, &sublayer, inside](std::span<const Tensor> x) {
      return result_of(t, inside ? normalize(t, x[0], sublayer.before) : x[0], sublayer, {});
    });
  } else {
    if (inside) hidden = normalize(t, hidden, sublayer.before);
    hidden = result_of(t, std::move(hidden), sublayer, tables);
  }
  return normed.discard_until_gradient_of(std::move(hidden));
}

Tensor add_sublayer(Tracer& t, const Tensor& stream, const Sublayer& sublayer, double dropout_probability,
                    const SharedTables& tables) {
  if (sublayer.streams) {
    const StreamReading read = read_streams(t, stream, sublayer.streams);
    return write_streams(t, run_sublayer(t, read.input, sublayer, tables), stream, read.weights, sublayer.streams);
  }
  const Tensor result =
      run_sublayer(t, sublayer.fp32_stream ? cast(t, stream, t.types.compute) : stream, sublayer, tables);
  return normalize(t, dropout_add(t, result, stream, dropout_probability), sublayer.after_residual);
}

Tensor add_side_by_side(Tracer& t, const Tensor& stream, const Sublayer& first, const Sublayer& second,
                        double dropout_probability, const SharedTables& tables) {
  Tensor hidden = normalize(t, stream, first.before);
  const Tensor other = result_of(t, hidden, first, tables);
  if (second.before) hidden = normalize(t, stream, second.before);
  hidden = result_of(t, std::move(hidden), second, tables);
  hidden = add(t, hidden, other);
  hidden = normalize(t, hidden, second.after_sum);
  return dropout_add(t, hidden, stream, dropout_probability);
}

Tensor in_all_streams(Tracer& t, const Tensor& x) { return repeat_heads(t, x, x.width, t.model.streams); }

/// megatron/core/transformer/multi_token_prediction.py, _proj_and_transformer_layer.
Tensor run_predictor(Tracer& t, const Tensor& hidden, const Tensor& embedded, const Predictor& predictor,
                     const SharedTables& tables) {
  Tensor x = normalize(t, embedded, predictor.embedding_norm);
  x = concatenate(t, x, normalize(t, hidden, predictor.hidden_norm), hidden.shape().wide(2 * hidden.width),
                  "joined states");
  x = column_linear(t, column_input(t, x), predictor.projection, "projected states");
  if (t.layout.tp > 1) x = restore_all_rows(t, x).reshaped(hidden.width);  // gathers the ranks' columns
  if (t.layout.sequence_parallel) x = keep_own_rows(t, x);
  x = in_all_streams(t, cast(t, x, hidden.dtype));
  {
    const ModuleCall call(t, predictor.block.module);
    x = decoder_block(t, x, predictor.block, tables);
  }
  if (t.model.streams > 1) x = reduce_to(t, x, hidden.shape());
  return normalize(t, x, predictor.final_norm);
}

}  // namespace

Embedded embed(Tracer& t, const Tensor& tokens) {
  Embedded result{embed_text(t, tokens)};
  if (const Tower* tower = vision_tower(t.model); tower != nullptr && t.scenario.images > 0) {
    const std::vector<Tensor> features = encode_images(t, *tower);
    result.stream = scatter_images(t, result.stream, features.front());
    result.side.image_features.assign(features.begin() + 1, features.end());
  }
  if (t.model.per_layer.table) result.side.per_layer = embed_per_layer(t, tokens, result.stream);
  result.stream = in_all_streams(t, cast(t, result.stream, stream_dtype(t.model, t.types)));
  return result;
}

Tensor decoder_block(Tracer& t, const Tensor& x, const Block& block, const SharedTables& tables) {
  Tensor stream = x;
  for (std::span<const Sublayer> rest = block.sublayers; !rest.empty();) {
    const bool paired = rest.size() > 1 && rest[1].beside;
    stream = paired ? add_side_by_side(t, stream, rest[0], rest[1], block.residual_dropout, tables)
                    : add_sublayer(t, stream, rest[0], block.residual_dropout, tables);
    rest = rest.subspan(paired ? 2 : 1);
  }
  const std::vector<Tensor>& features = tables.side.image_features;
  for (std::size_t index = 0; index < features.size() && index < t.model.blocks.size(); ++index) {
    if (t.model.blocks[index].module == block.module) stream = scatter_images(t, stream, features[index]);
  }
  return stream;
}

Tensor finish_trunk(Tracer& t, const Tensor& x) {
  const Architecture& model = t.model;
  const Tensor y =
      normalize(t, model.stream_merger ? read_streams(t, x, model.stream_merger).input : x, model.final_norm);
  return model.project_out ? linear(t, y, model.project_out, "projected states") : y;
}

Tensor predict_further(Tracer& t, const Tensor& hidden, const Tensor& tokens, const Predictor& predictor) {
  const Tensor embedded = embed_text(t, tokens);
  const SharedTables tables = make_shared_tables(t, hidden.dtype);
  const ModuleCall call(t, predictor.module);
  const auto region = [&t, &predictor, tables](std::span<const Tensor> inputs) {
    return run_predictor(t, inputs[0], inputs[1], predictor, tables);
  };
  const std::array inputs{hidden, embedded};
  // Megatron's --recompute-method block skips it.
  const bool recomputes = t.scenario.recompute == Recompute::full && t.scenario.recompute_layers == 0;
  return recomputes ? checkpoint(t, inputs, usual_rerun(t), region) : region(inputs);
}

}  // namespace rankcast::graph
