// The embedding and a block, in the order of transformers' modeling files.
#include <span>
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"
#include "model/layers/sublayer.hpp"

namespace rankcast::graph {
namespace {

Tensor look_up(Tracer& t, const Tensor& ids, const Embedding& embedding, Count first_row) {
  const ModuleCall call(t, embedding.module);
  const Tensor table = t.weight(embedding.weight);
  kernel::Embed kernel{Direction::forward, t.model.hidden, first_row};
  Tensor y = t.compute(kernel, "embeddings", {table.dtype, ids.rows(), kernel.width}, {ids, table});
  kernel.direction = Direction::backward;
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

struct LayerTrace {
  Tracer& t;
  const Tensor& x;
  const SharedTables& tables;

  Tensor operator()(const Attention& attention) const { return self_attention(t, x, attention, tables); }
  Tensor operator()(const Mlp& mlp) const { return feed_forward(t, x, mlp); }
  Tensor operator()(const Moe& moe) const { return mixture_of_experts(t, x, moe); }
};

Tensor result_of(Tracer& t, Tensor hidden, const Sublayer& sublayer, const SharedTables& tables) {
  hidden = std::visit(LayerTrace{t, hidden, tables}, sublayer.layer);
  return normalize(t, hidden, sublayer.after);
}

/// `group` is one sublayer, or two side by side.
Tensor add_to_stream(Tracer& t, const Tensor& stream, std::span<const Sublayer> group, double dropout_probability,
                     const SharedTables& tables) {
  const Sublayer &first = group.front(), &last = group.back();
  Tensor hidden = normalize(t, stream, first.before);
  const Tensor other = last.beside ? result_of(t, hidden, first, tables) : Tensor();
  if (last.beside && last.before) hidden = normalize(t, stream, last.before);
  hidden = result_of(t, std::move(hidden), last, tables);
  if (other) hidden = add(t, hidden, other);
  return dropout_add(t, hidden, stream, dropout_probability);
}

}  // namespace

Tensor embed(Tracer& t, const Tensor& tokens) {
  const Architecture& model = t.model;
  const bool scatters_late = t.layout.sequence_parallel && (model.positions || model.embedding_norm);
  Tensor x = look_up(t, tokens, model.tokens, t.layout.vocabulary.first_token);
  if (scatters_late) {
    t.builder.all_reduce(t.group(GroupRole::tensor), x);
  } else if (t.layout.vocabulary_parallel) {
    x = leave_tensor_region(t, std::move(x));
  }
  if (model.scaled_embedding) x = scale(t, x);
  if (model.positions) x = add_learned_positions(t, x, tokens.dtype);
  x = normalize(t, x, model.embedding_norm);
  if (scatters_late) x = keep_own_rows(t, x);
  return dropout(t, x, model.embedding_dropout);
}

Tensor decoder_block(Tracer& t, const Tensor& x, const Block& block, const SharedTables& tables) {
  Tensor stream = x;
  for (std::span<const Sublayer> rest = block.sublayers; !rest.empty();) {
    const std::size_t count = rest.size() > 1 && rest[1].beside ? 2 : 1;
    stream = add_to_stream(t, stream, rest.first(count), block.residual_dropout, tables);
    rest = rest.subspan(count);
  }
  return stream;
}

Tensor finish_trunk(Tracer& t, const Tensor& x) { return normalize(t, x, t.model.final_norm); }

}  // namespace rankcast::graph
