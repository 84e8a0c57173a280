// A model's config.json from the Hugging Face Hub or its local cache. The variables of the environment and the cache's
// layout are those of huggingface_hub, so that either finds what the other has fetched.
#pragma once

#include <string>
#include <string_view>

#include "base/http.hpp"
#include "base/value.hpp"

namespace rankcast {

/// For a program's start. Without a client, only the cache is read.
void reach_hub_with(HttpClient client);

/// "owner/name", in the letters that the Hub allows.
bool is_hub_id(std::string_view name);

/// The path of the config of that model's main revision; empty unless it is cached.
std::string cached_config_of(const std::string& id);

struct HubConfig {
  Value config;  // null where there is none, and then:
  std::string problem, remedy;
};

/// Fetches that one file, and adds it to the cache if it can be written to.
HubConfig fetch_config(const std::string& id);

}  // namespace rankcast
