// How many tokens each expert gets. A load is a number of rows over an even share, so loads have the mean 1.
#pragma once

#include <optional>
#include <vector>

#include "model/scenario.hpp"

namespace rankcast {

/// What the router of one layer chooses: by `routing_skew` if that is above 1, else by `routing`.
std::vector<double> expert_loads(const Scenario& job, const Moe& moe);
/// What each rank of an expert group computes, after dropping and padding; these need not have the mean 1.
std::vector<double> rank_loads(const Scenario& job, const Moe& moe);
bool routes_evenly(const Scenario& job);

/// The rows that `tokens` tokens send to each expert, before any is dropped.
std::vector<Count> routed_rows(const Scenario& job, const Moe& moe, Count tokens);

/// The load beyond which an expert's tokens are dropped, if any are.
std::optional<double> capacity_limit(const Scenario& job);
/// Every expert is filled up to that limit, so no size depends on the router.
bool pads_to_capacity(const Scenario& job);
/// The rows that an expert takes from `tokens` tokens at most.
Count capacity_of(const Moe& moe, Count tokens, double factor);

/// How a token chooses: `top_k` experts, within `top_groups` of `groups` equal runs of them.
struct TokenChoice {
  Count experts = 1, top_k = 1;
  Count groups = 1, top_groups = 1;
};

inline TokenChoice choice_of(const Moe& moe) { return {moe.experts, moe.top_k, moe.groups, moe.top_groups}; }

/// How many of `parts` equal runs of the experts a token reaches on average, when all experts are equally likely.
double expected_destinations(const TokenChoice& choice, Count parts);

}  // namespace rankcast
