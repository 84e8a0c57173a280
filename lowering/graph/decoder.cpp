// The embedding and a block, in the order of transformers' modeling files.
#include <utility>

#include "lowering/graph/eager.hpp"
#include "lowering/graph/exchange.hpp"
#include "lowering/graph/layers.hpp"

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

Tensor mlp_or_experts(Tracer& t, const Tensor& x, const Block& block) {
  return block.moe ? mixture_of_experts(t, x, *block.moe) : feed_forward(t, x, *block.mlp);
}

Tensor parallel_block(Tracer& t, const Tensor& x, const Block& block, const SharedTables& tables) {
  Tensor hidden = normalize(t, x, block.before_attention);
  const Tensor attended = self_attention(t, hidden, block.attention, tables);
  if (block.before_mlp) hidden = normalize(t, x, block.before_mlp);
  hidden = mlp_or_experts(t, hidden, block);
  hidden = add(t, hidden, attended);
  return dropout_add(t, hidden, x, block.residual_dropout);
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
  if (block.parallel) return parallel_block(t, x, block, tables);
  Tensor hidden = normalize(t, x, block.before_attention);
  hidden = self_attention(t, hidden, block.attention, tables);
  hidden = normalize(t, hidden, block.after_attention);
  hidden = dropout_add(t, hidden, x, block.residual_dropout);
  const Tensor residual = hidden;
  hidden = normalize(t, hidden, block.before_mlp);
  hidden = mlp_or_experts(t, hidden, block);
  hidden = normalize(t, hidden, block.after_mlp);
  return dropout_add(t, hidden, residual, block.residual_dropout);
}

}  // namespace rankcast::graph
