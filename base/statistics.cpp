#include "base/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rankcast {

double sample_quantile(std::vector<double> samples, double share) {
  if (samples.empty()) return 0;
  std::ranges::sort(samples);
  const double place = share * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)], place - std::floor(place));
}

double sample_mean(const std::vector<double>& samples) {
  return samples.empty() ? 0
                         : std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double relative_spread(const std::vector<double>& samples) {
  const double median = sample_median(samples);
  return median > 0 ? (sample_quantile(samples, 0.75) - sample_quantile(samples, 0.25)) / (2 * median) : 0;
}

}  // namespace rankcast
