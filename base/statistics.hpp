// Statistics of a few noisy timings.
#pragma once

#include <vector>

namespace rankcast {

/// Interpolated between the two nearest samples; 0 of none.
double sample_quantile(std::vector<double> samples, double share);
inline double sample_median(const std::vector<double>& samples) { return sample_quantile(samples, 0.5); }
double sample_mean(const std::vector<double>& samples);
/// Half the distance between the quartiles, over the median.
double relative_spread(const std::vector<double>& samples);

}  // namespace rankcast
