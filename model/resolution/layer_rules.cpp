// What a model's layers ask of kernels, lengths and tensor parallelism.
#include <algorithm>

#include <fmt/core.h>

#include "model/families/family.hpp"
#include "model/layers/sublayer.hpp"
#include "model/resolution/rules.hpp"

namespace rankcast {
namespace {

// Far above any real job, and far enough below 2^63 for sums of tensors of 8-byte elements.
constexpr double kMaxActivationElements = 0x1p52;
constexpr double kMaxTokensInStep = 0x1p44;
constexpr Count kWidestFlashHead = 256;

class LayerRules : Rules {
 public:
  using Rules::Rules;

  void check() const {
    if (job_.runtime == Runtime::torch) check_attention();
    check_lengths();
    for (const Block& block : model_.blocks) {
      for (const Sublayer& sublayer : block.sublayers)
        std::visit([this](const auto& layer) { check_cut(layer); }, sublayer.layer);
    }
  }

 private:
  [[nodiscard]] bool stores_scores() const {
    return job_.attention == AttentionKind::eager || job_.attention == AttentionKind::fused_softmax;
  }

  void check_attention() const {
    const bool flash = job_.attention == AttentionKind::flash || job_.attention == AttentionKind::flash3;
    forbid(flash && job_.precision == Precision::fp32, "attention", "FlashAttention takes no fp32",
           "Use sdpa, or a 16-bit precision");
    const auto is_too_wide = [](const Attention* attention) { return attention->qk_dim > kWidestFlashHead; };
    forbid(flash && std::ranges::any_of(layers_of_kind<Attention>(model_), is_too_wide), "attention",
           "FlashAttention takes heads of at most 256 dimensions", "Use sdpa");
    forbid(stores_scores() && uses_ring(), "attention", "ring attention needs a fused kernel",
           "Use sdpa or flash, or cp_kind ulysses");
    if (job_.attention == AttentionKind::sdpa && job_.spec().runs_transformers() &&
        !find_family(model_.family)->has_sdpa) {
      refuse("attention", fmt::format("transformers has no sdpa for {}", model_.family), "Use eager or flash");
    }
    forbid(job_.precision == Precision::fp8 && !job_.spec().runs_transformers() && !job_.transformer_engine,
           "precision", "Megatron has fp8 only in Transformer Engine's layers",
           "Use bf16, or fused kernels with transformer_engine");
  }

  void check_lengths() const {
    if (model_.positions && job_.seq_len > model_.max_positions) {
      refuse("seq_len", fmt::format("is more than the model's {} learned positions", model_.max_positions),
             "Lower it, or give the model more positions");
    }
    // Ring attention gives each rank two chunks, to balance the causal mask.
    const Count parts = job_.cp * (uses_ring() ? 2 : 1) * (job_.sequence_parallel ? job_.tp : 1);
    if (job_.seq_len % parts != 0) {
      refuse("seq_len", fmt::format("does not split into the {} parts that cp and sequence_parallel need", parts),
             fmt::format("Use {}", round_up(job_.seq_len, parts)));
    }
    const auto tokens = static_cast<double>(job_.micro_batch * job_.seq_len);
    Count row = std::max(model_.hidden, job_.seq_len / 16);
    for (const Block& block : model_.blocks) {
      for (const Sublayer& sublayer : block.sublayers)
        row = std::max(row, std::visit([&](const auto& layer) { return widest_row(layer); }, sublayer.layer));
    }
    const double elements = tokens * (static_cast<double>(row) * static_cast<double>(model_.blocks.size()) +
                                      static_cast<double>(model_.vocab));
    forbid(elements * std::max(1.0, job_.moe.capacity_factor.value_or(1)) > kMaxActivationElements, "micro_batch",
           "with this seq_len and model, activations pass the limit of 2^52 elements", "Lower one of the two");
    forbid(tokens * static_cast<double>(job_.grad_accum * job_.dp()) > kMaxTokensInStep, "global_batch",
           "a step passes the limit of 2^44 tokens", "Lower it");
  }

  /// The most values that a layer makes for one token.
  [[nodiscard]] Count widest_row(const Attention& attention) const {
    return attention.heads * std::max(attention.qk_dim, stores_scores() ? job_.seq_len : 0);
  }
  static Count widest_row(const Mlp& mlp) { return mlp.width; }
  static Count widest_row(const Moe& moe) { return moe.width * moe.experts; }

  void check_cut(const Mlp& mlp) const { require_divisor("tp", job_.tp, mlp.width, "columns of an MLP"); }

  void check_cut(const Moe& moe) const {
    require_divisor("tp", job_.tp, moe.width, "columns of an MLP");
    if (moe.shared) require_divisor("tp", job_.tp, moe.shared->width, "columns of the shared experts");
  }

  void check_cut(const Attention& attention) const {
    require_divisor("tp", job_.tp, attention.heads, "attention heads");
    require_divisor("tp", job_.tp, attention.kv_heads, "key-value heads");
    if (job_.cp_kind != ContextParallelKind::ulysses) return;
    require_divisor("cp", job_.cp, attention.heads / job_.tp, "attention heads of a rank");
    if (const Count kv_heads = attention.kv_heads / job_.tp; job_.cp % kv_heads != 0)
      require_divisor("cp", job_.cp, kv_heads, "key-value heads of a rank");
  }
};

}  // namespace

void check_layers(const Scenario& job) { LayerRules(job).check(); }

}  // namespace rankcast
