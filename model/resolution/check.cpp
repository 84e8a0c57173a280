// What makes a scenario impossible: sizes that do not divide, and combinations that its framework refuses.
#include <algorithm>

#include <fmt/core.h>

#include "base/error.hpp"
#include "base/quantity.hpp"
#include "machine/machine.hpp"
#include "model/families/family.hpp"
#include "model/resolution/fields.hpp"
#include "model/resolve.hpp"

namespace rankcast {
namespace {

// Far above any real job, and far enough below 2^63 for sums of tensors of 8-byte elements.
constexpr double kMaxActivationElements = 0x1p52;
constexpr double kMaxTokensInStep = 0x1p44;
constexpr Count kWidestFlashHead = 256;

class ScenarioChecker {
 public:
  explicit ScenarioChecker(const Scenario& scenario) : job_(scenario), model_(*scenario.model) {}

  void check() const {
    check_ranks();
    check_framework();
    check_device();
    if (job_.runtime == Runtime::torch) check_attention();
    check_lengths();
    for (const Block& block : model_.blocks) check_block(block);
    check_experts();
    check_tuning();
  }

 private:
  [[noreturn]] void refuse(std::string_view key, std::string problem, std::string remedy) const {
    throw InputError({"", std::string(key), shown(field_values(job_).at(key)), std::move(problem), std::move(remedy)});
  }

  void forbid(bool wrong, std::string_view key, const char* problem, const char* remedy) const {
    if (wrong) refuse(key, problem, remedy);
  }

  void require_divisor(std::string_view key, Count divisor, Count total, const char* what) const {
    if (total % divisor != 0)
      refuse(key, fmt::format("does not divide the {} {}", total, what), fmt::format("Use a divisor of {}", total));
  }

  void check_ranks() const {
    const Count model_parallel = job_.tp * job_.pp * job_.cp;
    if (job_.gpus % model_parallel != 0) {
      refuse("gpus", fmt::format("is not a multiple of tp {} x pp {} x cp {}", job_.tp, job_.pp, job_.cp),
             fmt::format("Use {} GPUs, or change the layout", round_up(job_.gpus, model_parallel)));
    }
    if (job_.shard_group > 0)
      require_divisor("shard_group", job_.shard_group, job_.dp() * job_.cp, "data-parallel ranks");
    if (const Count layers = std::ssize(model_.blocks); job_.pp * job_.vpp > layers) {
      refuse(job_.pp > layers ? "pp" : "vpp", fmt::format("pp x vpp is more than the model's {} layers", layers),
             "Lower it");
    }
    forbid(job_.vpp > 1 && job_.pp == 1, "vpp", "interleaving needs a pipeline", "Set pp above 1");
    if (job_.vpp > 1 && job_.grad_accum % job_.pp != 0) {
      refuse("grad_accum", fmt::format("an interleaved pipeline needs a multiple of pp {}", job_.pp),
             fmt::format("Use {}", round_up(job_.grad_accum, job_.pp)));
    }
  }

  void check_framework() const {
    const bool megatron = job_.framework == Framework::megatron;
    forbid(!megatron && job_.framework != Framework::fsdp2 && job_.vpp > 1, "vpp",
           "this framework does not interleave a pipeline", "Use framework megatron or fsdp2");
    forbid(!megatron && job_.sequence_parallel, "sequence_parallel", "only Megatron has it", "Use framework megatron");
    forbid(job_.framework != Framework::deepspeed && job_.moe.num_experts > 0, "moe.num_experts",
           "these layers are DeepSpeed's", "Use framework deepspeed, or a model that has experts");
    switch (job_.framework) {
      case Framework::deepspeed:
        check_deepspeed_layout();
        check_deepspeed_offload();
        check_deepspeed_types();
        check_deepspeed_experts();
        break;
      case Framework::fsdp1:
      case Framework::fsdp2:
        check_fsdp();
        break;
      case Framework::ddp:
        check_ddp();
        break;
      case Framework::megatron:
        check_megatron();
        break;
    }
  }

  [[nodiscard]] bool offloads() const {
    return job_.offload_optimizer != Offload::none || job_.offload_param != Offload::none;
  }
  [[nodiscard]] const char* offload_key() const {
    return job_.offload_param != Offload::none ? "offload_param" : "offload_optimizer";
  }
  [[nodiscard]] bool uses_ring() const { return job_.cp > 1 && job_.cp_kind == ContextParallelKind::ring; }

  void check_deepspeed_layout() const {
    forbid(job_.pp > 1 && job_.zero_stage > 1, "zero_stage",
           "DeepSpeed's pipeline refuses stages 2 and 3, which reduce gradients in every micro-step",
           "Use stage 0 or 1");
    forbid(uses_ring(), "cp_kind", "DeepSpeed has Ulysses only", "Use ulysses, or framework fsdp2 or megatron");
    forbid(job_.shard_group > 0 && job_.zero_stage < 3, "shard_group", "MiCS belongs to stage 3",
           "Set zero_stage to 3");
    if (const Count hpz = job_.deepspeed.hpz_partition_size; job_.zero_stage == 3 && job_.dp() * job_.cp % hpz != 0) {
      throw InputError({"", "zero_optimization.zero_hpz_partition_size", std::to_string(hpz),
                        fmt::format("does not divide the {} data-parallel ranks", job_.dp() * job_.cp),
                        "Use the GPUs of one node"});
    }
  }

  void check_deepspeed_offload() const {
    forbid(job_.offload_param != Offload::none && job_.zero_stage < 3, "offload_param",
           "DeepSpeed offloads parameters in stage 3 only", "Set zero_stage to 3");
    forbid(job_.offload_optimizer != Offload::none && job_.zero_stage == 0, "offload_optimizer",
           "stage 0 offloads nothing", "Set zero_stage to 1, 2 or 3");
    forbid(job_.offload_optimizer != Offload::none && job_.shard_group > 0 && job_.shard_group < job_.dp() * job_.cp,
           "offload_optimizer", "MiCS reduces gradients among replicas on the device, and refuses offload",
           "Leave out one of the two");
    if (job_.offload_param == Offload::nvme && job_.deepspeed.offload_param.buffer_count < 2) {
      throw InputError({"", "zero_optimization.offload_param.buffer_count", "1",
                        "DeepSpeed stops for want of a swap buffer when it reads one parameter while it holds another",
                        "Raise it; the default is 5"});
    }
  }

  void check_deepspeed_types() const {
    const DeepSpeedConfig& config = job_.deepspeed;
    forbid(job_.zero_stage == 0 && job_.grad_dtype != job_.compute_dtype(), "grad_dtype",
           "in stage 0 DeepSpeed accumulates gradients in the model's type only", "Use stage 1, or leave it out");
    forbid(job_.zero_stage == 0 && config.half_master_weights, "zero_stage",
           "DeepSpeed has 16-bit master weights in ZeRO only", "Use stage 1, 2 or 3");
    forbid(config.half_master_weights && !config.half_optimizer_states && job_.offload_optimizer == Offload::none,
           "offload_optimizer", "only DeepSpeed's CPU Adam mixes 16-bit master weights with fp32 states",
           "Offload to cpu, or set bf16.bf16_optimizer_states");
  }

  void check_deepspeed_experts() const {
    const DeepSpeedConfig& config = job_.deepspeed;
    if (job_.moe.num_experts > 0) {
      forbid(job_.zero_stage == 3, "zero_stage", "DeepSpeed's MoE layer refuses stage 3", "Use stage 0, 1 or 2");
      forbid(job_.zero_stage > 0 && !config.reduce_scatter, "moe.num_experts",
             "DeepSpeed's MoE layer needs reduce_scatter", "Set it to true");
      forbid(job_.zero_stage == 2 && !config.contiguous_gradients, "moe.num_experts",
             "in stage 2 DeepSpeed's MoE layer needs contiguous_gradients", "Set it to true");
    } else if (job_.ep > 1) {
      forbid(job_.zero_stage == 3 && (job_.tp > 1 || job_.cp > 1 || job_.shard_group > 0 ||
                                      config.quantized_gradients || config.hpz_partition_size > 1),
             "ep", "in stage 3 AutoEP refuses tp, cp, MiCS, hpZ and quantised gradients",
             "Leave those out, or use stage 2");
      forbid(job_.tp > 1 && (job_.pp > 1 || offloads()), "ep", "AutoEP with AutoTP refuses a pipeline and offload",
             "Leave those out, or set tp to 1");
    }
  }

  void check_fsdp() const {
    forbid(job_.zero_stage < 2, "zero_stage", "FSDP shards as stage 3 or stage 2",
           "Use one of these, or framework ddp");
    for (const auto& [key, degree] : {std::pair{"tp", job_.tp}, {"pp", job_.pp}, {"ep", job_.ep}}) {
      forbid(job_.framework == Framework::fsdp1 && degree > 1, key, "is modelled with FSDP2, but not with FSDP1",
             "Use framework fsdp2");
    }
    forbid(job_.framework == Framework::fsdp1 && job_.base_bits == 8, "base_bits", "FSDP1 cannot flatten 8-bit weights",
           "Use 4, whose storage can be of a floating type, or 16");
    forbid(job_.fsdp_wrap == FsdpWrap::none && (job_.pp > 1 || job_.ep > 1), "fsdp_wrap",
           "is not modelled together with pp or ep", "Use layer");
    forbid(job_.ep > 1 && job_.shard_group > 0, "shard_group", "is not modelled together with ep",
           "Leave out one of the two");
    forbid(job_.framework == Framework::fsdp1 && uses_ring(), "cp_kind", "PyTorch's ring attention needs FSDP2",
           "Use framework fsdp2, or ulysses");
    forbid(job_.offload_param == Offload::nvme || job_.offload_optimizer == Offload::nvme,
           job_.offload_param == Offload::nvme ? "offload_param" : "offload_optimizer",
           "FSDP offloads to host memory only", "Use cpu, or framework deepspeed");
    forbid(job_.offload_param != job_.offload_optimizer, offload_key(),
           "FSDP offloads parameters and the optimizer together", "Set both keys to cpu");
  }

  void check_ddp() const {
    constexpr const char* kRemedy = "Use framework deepspeed, fsdp2 or megatron";
    forbid(job_.zero_stage != 0, "zero_stage", "DDP shards nothing", kRemedy);
    forbid(job_.shard_group > 0, "shard_group", "DDP shards nothing", kRemedy);
    forbid(offloads(), offload_key(), "DDP offloads nothing", "Use framework deepspeed or fsdp2");
    for (const auto& [key, degree] : {std::pair{"tp", job_.tp}, {"pp", job_.pp}, {"cp", job_.cp}, {"ep", job_.ep}}) {
      forbid(degree > 1, key, "DDP is data parallelism alone", kRemedy);
    }
  }

  void check_megatron() const {
    forbid(job_.zero_stage > 1, "zero_stage", "Megatron shards the optimizer only",
           "Use 1, which is its distributed optimizer, or 0");
    forbid(job_.shard_group > 0, "shard_group", "Megatron's partial sharding is not modelled", "Leave it out");
    forbid(offloads(), offload_key(), "offload under Megatron is not modelled", "Use framework deepspeed or fsdp2");
    forbid(job_.base_bits < 16, "base_bits", "Megatron has no quantised weights", "Use another framework");
    forbid(job_.tp > 1 && !job_.sequence_parallel && has_experts(model_), "sequence_parallel",
           "Megatron needs it for experts with tp", "Set it to true");
  }

  void check_device() const {
    forbid(job_.grad_dtype != DType::fp32 && job_.grad_dtype != job_.compute_dtype(), "grad_dtype",
           "is neither fp32 nor the type of the precision", "Use one of the two");
    const Device& device = job_.machine->device;
    if (device.is_cpu) return;
    const DType type = job_.precision == Precision::fp8 ? DType::fp8 : job_.compute_dtype();
    if (!device.supports(type)) {
      refuse("precision", fmt::format("{} has no {}", device.name, name_of(type)),
             device.supports(DType::bf16) ? "Use bf16" : "Use fp16");
    }
    // The generations that these kernels need are those that brought bf16 and fp8.
    forbid(job_.attention == AttentionKind::flash && !device.supports(DType::bf16), "attention",
           "FlashAttention 2 needs an Ampere GPU or a later one", "Use sdpa");
    forbid(job_.attention == AttentionKind::flash3 && !device.supports(DType::fp8), "attention",
           "FlashAttention 3 needs a Hopper GPU", "Use flash or sdpa");
  }

  void check_attention() const {
    const bool flash = job_.attention == AttentionKind::flash || job_.attention == AttentionKind::flash3;
    const bool stores_scores = job_.attention == AttentionKind::eager || job_.attention == AttentionKind::fused_softmax;
    forbid(flash && job_.precision == Precision::fp32, "attention", "FlashAttention takes no fp32",
           "Use sdpa, or a 16-bit precision");
    const auto is_too_wide = [](const Block& block) { return block.attention.qk_dim > kWidestFlashHead; };
    forbid(flash && std::ranges::any_of(model_.blocks, is_too_wide), "attention",
           "FlashAttention takes heads of at most 256 dimensions", "Use sdpa");
    forbid(stores_scores && uses_ring(), "attention", "ring attention needs a fused kernel",
           "Use sdpa or flash, or cp_kind ulysses");
    if (job_.attention == AttentionKind::sdpa && job_.framework != Framework::megatron &&
        !find_family(model_.family)->has_sdpa) {
      refuse("attention", fmt::format("transformers has no sdpa for {}", model_.family), "Use eager or flash");
    }
    forbid(job_.precision == Precision::fp8 && job_.framework == Framework::megatron && !job_.transformer_engine,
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
    const Block& last = model_.blocks.back();
    const Count scores = job_.attention == AttentionKind::eager || job_.attention == AttentionKind::fused_softmax
                             ? last.attention.heads * job_.seq_len
                             : 0;
    const Count row = std::max({model_.hidden, last.attention.heads * last.attention.qk_dim, scores, job_.seq_len / 16,
                                last.mlp ? last.mlp->width : last.moe->width * last.moe->experts});
    const double elements = tokens * (static_cast<double>(row) * static_cast<double>(model_.blocks.size()) +
                                      static_cast<double>(model_.vocab));
    forbid(elements * std::max(1.0, job_.moe.capacity_factor.value_or(1)) > kMaxActivationElements, "micro_batch",
           "with this seq_len and model, activations pass the limit of 2^52 elements", "Lower one of the two");
    forbid(tokens * static_cast<double>(job_.grad_accum * job_.dp()) > kMaxTokensInStep, "global_batch",
           "a step passes the limit of 2^44 tokens", "Lower it");
  }

  void check_block(const Block& block) const {
    const Attention& attention = block.attention;
    require_divisor("tp", job_.tp, attention.heads, "attention heads");
    require_divisor("tp", job_.tp, attention.kv_heads, "key-value heads");
    require_divisor("tp", job_.tp, block.mlp ? block.mlp->width : block.moe->width, "columns of an MLP");
    if (block.moe && block.moe->shared)
      require_divisor("tp", job_.tp, block.moe->shared->width, "columns of the shared experts");
    if (job_.cp_kind != ContextParallelKind::ulysses) return;
    require_divisor("cp", job_.cp, attention.heads / job_.tp, "attention heads of a rank");
    if (const Count kv_heads = attention.kv_heads / job_.tp; job_.cp % kv_heads != 0)
      require_divisor("cp", job_.cp, kv_heads, "key-value heads of a rank");
  }

  void check_experts() const {
    const auto block = std::ranges::find_if(model_.blocks, [](const Block& each) { return each.moe.has_value(); });
    if (block == model_.blocks.end()) {
      forbid(job_.ep > 1, "ep", "the model has no experts", "Leave it out, or add experts with moe.num_experts");
      return;
    }
    const Moe& moe = *block->moe;
    require_divisor("ep", job_.ep, moe.experts, "experts");
    require_divisor("ep", job_.ep, job_.dp() * job_.cp, "data-parallel ranks");
    if (const double most = static_cast<double>(moe.experts) / static_cast<double>(moe.top_k);
        job_.routing_skew > most) {
      refuse("routing_skew", "would give an expert more than all tokens",
             fmt::format("Use at most {:.4g}, the experts over top_k", most));
    }
  }

  void check_tuning() const {
    forbid(job_.base_bits != 16 && job_.base_bits != 8 && job_.base_bits != 4, "base_bits", "is not 16, 8 or 4",
           "Use one of these");
    forbid(job_.base_bits < 16 && job_.lora_rank == 0, "base_bits", "quantised weights cannot be trained",
           "Add adapters with lora_rank");
  }

  const Scenario& job_;
  const Architecture& model_;
};

}  // namespace

void check_scenario(const Scenario& scenario) { ScenarioChecker(scenario).check(); }

}  // namespace rankcast
