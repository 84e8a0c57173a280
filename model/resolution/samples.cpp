#include "model/resolution/samples.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "base/error.hpp"
#include "model/lengths.hpp"
#include "model/specs/training_loop.hpp"

namespace rankcast {

void assume_longest_sample(const Value& lengths, Settings& settings) {
  if (lengths.is_null() || settings.at("packing") == true || settings.find("seq_len") != nullptr) return;
  if (lengths.at("p100").is_null()) {
    throw InputError({settings.find("lengths")->file, "lengths", "",
                      "has no max, and the longest batch sets the memory", "Add it, or give the cut-off as seq_len"});
  }
  settings.assume("seq_len", lengths.at("p100"), "the longest sample");
}

void settle_samples(Scenario& job, const Value& lengths, Settings& settings) {
  job.lengths = lengths;
  if (job.packing && lengths.is_null())
    settings.note("packed samples are taken to be as long as their sequence; give lengths for attention's real time");
  // Where the layout does not divide the GPUs, check_scenario() says so.
  if (!lengths_vary(job) || job.dp() == 0) return;
  const Count longest = SampleLengths(job).longest();
  if (longest < job.seq_len || !settings.find("seq_len")->stated())
    job.seq_len = round_up(longest, length_multiple(job));
  const bool pads = job.micro_batch * training_loop(job).sequences_in_sample > 1 && lengths.at("p0") != longest;
  if (settings.find("padded") == nullptr && job.spec().runs_transformers()) job.padded = pads;
  settings.note(
      fmt::format("memory is that of the longest batch, of {} tokens a sequence, and time that of the usual "
                  "one, of {}; a sample has {:.0f} in the mean",
                  job.seq_len, usual_length(job), mean_tokens(job)));
}

}  // namespace rankcast
