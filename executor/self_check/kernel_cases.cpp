#include <fmt/core.h>

#include "executor/self_check/case_list.hpp"

namespace rankcast::checks {
namespace {

using namespace kernel;
constexpr Direction kForward = Direction::forward, kBackward = Direction::backward;

/// The shape of most cases' tensors.
struct Size {
  Count rows, width;

  [[nodiscard]] Count all() const { return rows * width; }
  [[nodiscard]] std::string with(std::string_view detail) const {
    return fmt::format("{} x {}, {}", rows, width, detail);
  }
};

void add_elementwise(CaseList& c, Size size) {
  const auto [rows, width] = size;
  const Count n = size.all();
  c.add(size.with("floats"), Fill{1.5F}, {c.out(n)});
  c.add(size.with("integers"), Fill{7}, {CaseList::out_integers(n)});
  c.add(size.with("to fp32"), Copy{0.5F}, {c.in(n), CaseList::out_fp32(n)});
  c.add(size.with("from fp32"), Copy{}, {c.in_fp32(n), c.out(n)});
  c.add(size.with("integers"), Copy{}, {c.random(DType::int32, n, -9, 9), CaseList::out_integers(n)});
  c.add(size.with("in place"), Add{-0.25F}, {c.in(n), c.in_fp32(n), c.out_over(0, n)});
  c.add(size.with("transposing"), StridedCopy{{2, 3, rows}, {3 * n, n, width}, {width, 2 * width, 6 * width}, width},
        {c.in(6 * n), c.out(6 * n)});
  c.add(size.with("in place"), AddBias{width}, {c.in(n), c.in(width), c.out_over(0, n)});
  c.add(size.with("to fp32"), ColumnSum{width}, {c.in(n), CaseList::out_fp32(width)});
  c.add(size.with("no rows"), ColumnSum{width}, {c.in(0), c.out(width)});
}

void add_inputs(CaseList& c, Size size) {
  const auto [rows, width] = size;
  const Count n = size.all();
  const auto integers = [&] { return CaseList::out_integers(n); };
  c.add(size.with("columns and padding"), InitWeights{3, {2 * n - width, 5, width, 2 * width}, 1, 0.5F}, {c.out(n)});
  c.add(size.with("last part"), DrawTokens{rows, width, 4, width + 4, 1000, 2, 16, 64}, {integers(), integers()});
  c.add(size.with("offset"), Positions{width, 3}, {integers()});
  const Array ids = c.random(DType::int32, rows, 0, 8);
  c.add(size.with("forward"), Embed{kForward, width, 1}, {ids, c.in(6 * width), c.out(n)});
  c.add(size.with("backward"), Embed{kBackward, width, 1}, {ids, c.in(n), c.out(6 * width)});
}

void add_matmuls(CaseList& c, Count m, Count n, Count k) {
  const auto named = [&](std::string_view detail) { return fmt::format("{} x {} x {}, {}", m, n, k, detail); };
  const Array none = CaseList::absent();
  c.add(named("a_bt, bias"), Matmul{m, n, k, Transpose::a_bt}, {c.in(m * k), c.in(k * n), c.in(n), c.out(m * n)});
  c.add(named("a_b, batch"), Matmul{m, n, k, Transpose::a_b, false, false, 3},
        {c.in(3 * m * k), c.in(3 * k * n), none, c.out(3 * m * n)});
  c.add(named("at_b, added to fp32"), Matmul{m, n, k, Transpose::at_b, true},
        {c.in(m * k), c.in(k * n), none, c.in_fp32(m * n)});
  c.add(named("no depth"), Matmul{m, n, 0, Transpose::at_b}, {c.in(0), c.in(0), none, c.out(m * n)});
  const std::vector<Count> rows{2, 0, m - 2};
  c.add(named("a_bt"), GroupedMatmul{3, m, kNone, n, k, Transpose::a_bt}, {c.in(m * k), c.in(3 * n * k), c.out(m * n)},
        rows);
  c.add(named("a_b, added"), GroupedMatmul{3, m, kNone, n, k, Transpose::a_b, true},
        {c.in(m * k), c.in(3 * n * k), c.in(m * n)}, rows);
  c.add(named("at_b"), GroupedMatmul{3, m, kNone, n, k, Transpose::at_b}, {c.in(m * n), c.in(m * k), c.out(3 * n * k)},
        rows);
}

void add_norms(CaseList& c, Size size) {
  const auto [rows, width] = size;
  for (const bool centered : {false, true}) {
    const std::string kind = size.with(centered ? "layer norm" : "RMS");
    c.add(kind + ", forward", Normalize{kForward, centered, width, 0.01F},
          {c.in(size.all()), c.in(width), centered ? c.in(width) : CaseList::absent(), c.out(size.all()),
           CaseList::out_fp32(2 * rows)});
    const auto saved = c.last_results();
    c.add(kind + ", backward", Normalize{kBackward, centered, width, 0.01F},
          {c.in(size.all()), saved[0], saved[1], saved[4], c.out(size.all()), c.out(width),
           centered ? c.out(width) : CaseList::absent()});
  }
}

void add_activations(CaseList& c, Size size) {
  const Count n = size.all();
  for (const auto& [function, name] : {std::pair{Activation::silu, "silu"},
                                       {Activation::gelu, "gelu"},
                                       {Activation::gelu_tanh, "gelu_tanh"},
                                       {Activation::relu, "relu"}}) {
    c.add(size.with(name) + ", forward", Activate{kForward, function}, {c.in(n), c.out(n)});
    c.add(size.with(name) + ", backward", Activate{kBackward, function}, {c.in(n), c.in(n), c.out(n)});
  }
  c.add(size.with("forward"), GatedActivate{kForward, Activation::silu, size.width}, {c.in(n), c.in(n), c.out(n)});
  c.add(size.with("backward"), GatedActivate{kBackward, Activation::silu, size.width},
        {c.in(n), c.in(n), c.in(n), c.out(n), c.out(n)});
  c.add(size.with("packed, forward"), GatedActivate{kForward, Activation::gelu_new, size.width, true},
        {c.in(2 * n), c.out(n)});
  c.add(size.with("packed, backward"), GatedActivate{kBackward, Activation::gelu_new, size.width, true},
        {c.in(n), c.in(2 * n), c.out(2 * n)});
}

void add_rotary(CaseList& c, Count length, Count head_dim) {
  const Count n = length * head_dim * 2 * 3;
  const Size size{length, head_dim};
  c.add(size.with("partial, forward"), Rotary{kForward, length, 3, head_dim, head_dim / 2, 5, 10000},
        {c.in(n), c.out(n)});
  c.add(size.with("in place, backward"), Rotary{kBackward, length, 3, head_dim, head_dim, 0, 500000},
        {c.in(n), c.out_over(0, n)});
}

void add_attention(CaseList& c, Attend op) {
  const std::string shape = fmt::format("length {}, {} over {} heads of {}, {}, window {}", op.length, op.heads,
                                        op.kv_heads, op.qk_dim, op.causal ? "causal" : "not causal", op.window);
  const Count heads = op.batch * op.length * op.heads, kv_heads = op.batch * op.length * op.kv_heads;
  c.add(shape + ", forward", op,
        {c.in(heads * op.qk_dim), c.in(kv_heads * op.qk_dim), c.in(kv_heads * op.value_dim),
         c.out(heads * op.value_dim), CaseList::out_fp32(heads)});
  const auto saved = c.last_results();
  op.direction = kBackward;
  c.add(shape + ", backward", op,
        {c.in(heads * op.value_dim), saved[0], saved[1], saved[2], saved[3], saved[4], c.out(heads * op.qk_dim),
         c.out(kv_heads * op.qk_dim), c.out(kv_heads * op.value_dim)});
}

void add_loss(CaseList& c, Size size) {
  const auto [tokens, width] = size;
  const VocabularySlice vocabulary{width, width - 3, 2};
  Array labels = c.random(DType::int32, tokens, 0, static_cast<double>(width + 2));
  labels.values[1] = -1;
  const Array logits = c.in(size.all());
  c.add(size.with("a slice"), LogitStatistics{vocabulary}, {logits, labels, CaseList::out_fp32(3 * tokens)});
  c.add(size.with("two parts"), CrossEntropy{0.125F},
        {c.random(DType::fp32, 6 * tokens, 1, 3), labels, CaseList::out_fp32(tokens), c.in_fp32(1)});
  c.add(size.with("in place"), CrossEntropyGradient{vocabulary, 0.125F},
        {logits, labels, c.last_results()[2], c.out_over(0, size.all())});
}

/// A capacity of 0 packs the rows and normalises the weights; any other drops tokens and does not.
void add_experts(CaseList& c, Size size, Count experts, Count top_k, Count capacity) {
  const auto [tokens, width] = size;
  const Count choices = tokens * top_k, rows = capacity > 0 ? experts * capacity : choices;
  const std::string shape = size.with(fmt::format("{} of {} experts, capacity {}", top_k, experts, capacity));
  Array logits = c.in(tokens * experts);
  logits.values[1] = logits.values[3] = 3;  // a tie
  c.add(shape + ", forward", Route{kForward, experts, top_k, capacity == 0},
        {logits, CaseList::out_fp32(tokens * experts), CaseList::out_integers(choices), CaseList::out_fp32(choices)});
  const auto routed = c.last_results();
  c.add(shape + ", backward", Route{kBackward, experts, top_k, capacity == 0},
        {c.in_fp32(choices), routed[1], routed[2], c.out(tokens * experts)});
  c.add(shape + ", packed, without the first expert", AssignSlots{experts - 1, top_k, capacity, 1, true},
        {routed[2], CaseList::out_integers(choices), CaseList::out_integers(experts - 1)});
  c.add(shape, AssignSlots{experts, top_k, capacity},
        {routed[2], CaseList::out_integers(choices), CaseList::out_integers(experts)});
  const auto assigned = c.last_results();
  const Array &slots = assigned[1], &weights = routed[3];
  c.add(shape, LargestCount{}, {assigned[2], CaseList::out_integers(1)});
  c.add(shape, Dispatch{width, top_k}, {c.in(size.all()), slots, c.out(rows * width)});
  c.add(shape + ", forward", Combine{kForward, width, top_k},
        {c.in(rows * width), slots, capacity > 0 ? CaseList::absent() : weights, c.out(size.all())});
  c.add(shape + ", backward", Combine{kBackward, width, top_k},
        {c.in(size.all()), c.in(rows * width), slots, weights, c.out(rows * width), CaseList::out_fp32(choices)});
}

void add_regroup(CaseList& c, Size size) {
  const Array counts{DType::int32, {1, 0, 2, static_cast<double>(size.rows - 4), 1, 0}};
  c.add(size.with("forward"), Regroup{kForward, size.width, 2, 3}, {c.in(size.all()), counts, c.out(size.all())});
  c.add(size.with("backward"), Regroup{kBackward, size.width, 2, 3}, {c.in(size.all()), counts, c.out(size.all())});
}

void add_optimizer(CaseList& c, Size size) {
  const Count n = size.all();
  c.add(size.with("scaled"), SumSquares{0.5F}, {c.in(n), c.in_fp32(1)});
  for (const float max_norm : {0.0F, 1.0F, 9.0F}) {
    c.add(size.with(fmt::format("max_norm {}", max_norm)), ClipFactor{max_norm},
          {c.random(DType::fp32, 1, 4, 9), CaseList::out_fp32(1)});
  }
  c.add(size.with("AdamW"), OptimizerUpdate{OptimizerKind::adamw_fused, 0.1F, 0.9F, 0.95F, 0.01F, 0.2F, 0.5F},
        {c.in(n), c.random(DType::fp32, 1, 0.5, 0.9), c.in_fp32(n), c.in_fp32(n), c.random(DType::fp32, n, 0, 1),
         c.out(n)});
}

void add_by_rows(CaseList& c, Size size) {
  for (const auto add :
       {add_elementwise, add_inputs, add_norms, add_activations, add_loss, add_regroup, add_optimizer}) {
    add(c, size);
  }
  add_experts(c, size, 11, 3, 0);
  add_experts(c, size, 4, 2, size.rows / 2);
}

Attend attention(Count batch, Count length, Count heads, Count kv_heads, Count dim, Count window) {
  return {kForward, AttentionKind::sdpa, true, batch, length, heads, kv_heads, dim, dim, window};
}

/// No size is a multiple of a vector's.
void add_small(CaseList& c) {
  add_by_rows(c, {7, 21});
  add_matmuls(c, 7, 13, 10);
  add_rotary(c, 5, 20);
  add_attention(c, attention(2, 9, 4, 2, 12, 0));
  add_attention(c, attention(1, 11, 2, 1, 8, 4));
  add_attention(c, {kForward, AttentionKind::sdpa, false, 1, 5, 2, 2, 10, 6});
}

/// Large enough for several threads, warps, tiles and levels of a sum.
void add_large(CaseList& c) {
  add_by_rows(c, {9, 4104});
  add_by_rows(c, {1100, 24});
  add_matmuls(c, 520, 24, 264);
  add_matmuls(c, 16, 2056, 40);
  add_rotary(c, 64, 128);
  add_attention(c, attention(1, 1040, 2, 1, 8, 0));
  add_attention(c, attention(1, 300, 4, 2, 16, 70));
}

}  // namespace

std::vector<KernelCase> kernel_cases(bool brief) {
  std::vector<KernelCase> cases;
  const auto collect = [&](void (*add)(CaseList&), bool aligned) {
    for (const DType dtype : {DType::fp32, DType::bf16}) {
      CaseList list(dtype, aligned);
      add(list);
      for (KernelCase& example : list.cases) cases.push_back(std::move(example));
    }
  };
  collect(add_small, true);
  if (brief) return cases;
  collect(add_small, false);
  collect(add_large, true);
  return cases;
}

std::vector<KernelCase> fused_attention_cases() {
  CaseList list(DType::bf16, true);
  add_attention(list, attention(2, 192, 4, 2, 64, 0));
  add_attention(list, attention(1, 192, 2, 2, 128, 48));
  return list.cases;
}

}  // namespace rankcast::checks
