// The objectives, which every tool spells much as TRL does.
#include <string>

#include "base/quantity.hpp"
#include "model/trainers/training_arguments.hpp"

namespace rankcast {

void take_preference_method(ForeignFile& file, std::string_view path) {
  const std::string method = file.word(path);
  if (method == "dpo" || method == "ipo") {
    file.take("objective", path, "dpo");
  } else if (method == "orpo" || method == "simpo" || method == "cpo") {  // pairs, without a reference model
    file.take("objective", path, "dpo");
    file.take("reference", path, "none");
  } else if (method == "kto" || method == "rm") {
    file.take("objective", path, method == "rm" ? "reward" : "kto");
  } else if (file.is_on(path)) {
    file.leave_out(path, MemoryEffect::unknown, "of language modelling", "objective");
  }
}

void take_generated_length(ForeignFile& file, std::string_view prompt_path, std::string_view completion_path) {
  constexpr Count kUsualCompletion = 512;
  const Count prompt = file.count_or(prompt_path, 0), completion = file.count_or(completion_path, kUsualCompletion);
  file.take("seq_len", completion_path, prompt + completion);
  if (prompt <= 0)
    file.leave_out({"the length of the prompts", MemoryEffect::more, "of the completions alone", "seq_len"});
}

void read_generation(ForeignFile& file, const std::string& block, const GenerationKeys& keys) {
  file.assume("objective", "grpo", "the file has the keys of generated samples");
  if (to_number(file.at(block + "beta")).value_or(keys.usual_beta) == 0) file.assume("reference", "none", "beta is 0");
  for (const char* path : {"reward_model_name_or_path", "reward_model"})
    file.take_if_on("reward_model", block + path, true);
  if (!file.is_on(block + "use_vllm")) {
    file.leave_out({"generating with transformers", MemoryEffect::more, "without its KV cache", "generation_share"});
  } else if (file.word(block + "vllm_mode") == "colocate" || (keys.colocates && !file.states(block + "vllm_mode"))) {
    file.take("generation_share", keys.engine);
    file.assume("generation_share", keys.usual_share, "the default of a colocated vLLM");
    file.take_if_on("generation_sleep", block + keys.sleep, true);
  }
}

}  // namespace rankcast
