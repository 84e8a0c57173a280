#include "machine/profile.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "base/document.hpp"
#include "base/embedded_file.hpp"
#include "base/error.hpp"
#include "base/quantity.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "base/text_file.hpp"

namespace rankcast {
namespace {

constexpr int kProfileFormat = 1;
constexpr int kMostProfileLayers = 16;
constexpr std::string_view kDatasheetSuffix = ".spec";
constexpr std::array<std::string_view, 11> kProfileKeys{"format",   "name",    "description", "base",
                                                        "like",     "device",  "intra_node",  "versions",
                                                        "runtimes", "figures", "doubts"};

template <NamedEnum Enum>
Enum profile_word(const Value& word, const std::string& key, const std::string& file) {
  if (const auto value = enum_named<Enum>(lower_case(shown(word)))) return *value;
  throw InputError({file, key, shown(word), "unknown value", fmt::format("Use {}.", listed(all_names<Enum>()))});
}

std::string profile_text(const Value& object, std::string_view key, const std::string& file) {
  const Value& text = object.at(key);
  if (text.is_null()) return "";
  if (!text.is_text()) throw InputError({file, std::string(key), shown(text), "text is expected", "Put it in quotes."});
  return text.as_text();
}

FitQuality read_fit_quality(const Value& fit) {
  const auto number = [&](std::string_view key) { return to_number(fit.at(key)).value_or(0); };
  const auto count = [&](std::string_view key) { return to_count(fit.at(key)).value_or(0); };
  return {count("samples"), number("median_error"), number("p90_error"),
          number("noise"),  number("largest"),      count("most_ranks")};
}

Value fit_quality_value(const FitQuality& fit) {
  Value value = Value::object({{"samples", fit.samples}, {"largest", fit.largest}});
  if (fit.median_error > 0) value["median_error"] = fit.median_error;
  if (fit.p90_error > 0) value["p90_error"] = fit.p90_error;
  if (fit.noise > 0) value["noise"] = fit.noise;
  if (fit.most_ranks > 0) value["most_ranks"] = fit.most_ranks;
  return value;
}

void check_profile_shape(const Value& profile, const std::string& file) {
  constexpr const char* kShape =
      R"(A profile has "format": 1 and a list of "figures"; `rankcast calibrate` writes one.)";
  const Value& format = profile.at("format");
  if (to_number(format).value_or(0) > kProfileFormat) {
    throw InputError({file, "format", shown(format), "a later version of rankcast wrote this profile",
                      "Upgrade rankcast, or calibrate again."});
  }
  if (format.is_null() && !profile.at("figures").is_list())
    throw InputError({file, "", "", "this is not a machine profile", kShape});
  const auto refuse = [&](const char* key, const char* expected) {
    const Value& value = profile.at(key);
    throw InputError({file, key, value.is_null() ? "" : shown(value),
                      value.is_null() ? "the profile lacks this key" : expected, kShape});
  };
  if (to_count(format) != kProfileFormat) refuse("format", "there is no such format");
  for (const Value::Member& member : profile.members()) {
    if (std::ranges::find(kProfileKeys, member.key) != kProfileKeys.end()) continue;
    throw InputError({file, shown(member.key), "", "a profile has no such key", suggestion(member.key, kProfileKeys)});
  }
  if (!profile.at("figures").is_list()) refuse("figures", "a list is expected");
  if (!profile.at("doubts").is_null() && !profile.at("doubts").is_list()) refuse("doubts", "a list is expected");
}

Value doubt_value(const Doubt& doubt) {
  Value value = Value::object({{"text", doubt.text}});
  if (doubt.error > 0) value["error"] = doubt.error;
  if (!doubt.keys.empty()) value["figures"] = Value::list_of(doubt.keys);
  if (doubt.kind != DoubtKind::other) value["kind"] = name_of(doubt.kind);
  return value;
}

/// The first release stored no kind, and told these two by their first words.
DoubtKind doubt_kind_of(const Value& entry, std::string_view text, const std::string& file) {
  if (!entry.at("kind").is_null()) return profile_word<DoubtKind>(entry.at("kind"), "doubts.kind", file);
  if (text.starts_with("this profile is partial: ")) return DoubtKind::partial_calibration;
  return text.starts_with("calibrated from training runs, but ") ? DoubtKind::run_fit : DoubtKind::other;
}

/// Reads a profile on top of those that it names as its base.
class ProfileReader {
 public:
  explicit ProfileReader(Machine& machine) : machine_(&machine), figures_(machine) {}

  void read(const std::string& name, const std::string& folder, const std::string& asker) {
    if (++layers_ > kMostProfileLayers) {
      throw InputError({asker, "base", shown(name), "profiles name each other as their base", "Break the circle."});
    }
    for (const EmbeddedFile& file : machine_profile_files()) {
      if (!same_name(file.name, name)) continue;
      apply(parse_json(file.text), "", std::string(file.name));
      machine_->name = machine_->builtin = file.name;
      machine_->spec = file.name;
      for (Origin& origin : machine_->origins) origin.built_in = true;
      return;
    }
    const std::string path = path_from(folder, name);
    if (!is_file(path)) {
      throw InputError({asker, asker.empty() ? "machine" : "base", shown(name),
                        "neither a built-in machine nor a profile file",
                        suggestion(name, builtin_profile_names(), "`rankcast list` shows the built-in machines.")});
    }
    const std::string typed = name.starts_with("~/") ? name : std::filesystem::path(path).lexically_normal().string();
    apply(read_document(path), folder_of(path), typed);
    machine_->spec = {};
  }

  void apply(const Value& profile, const std::string& folder, const std::string& file) {
    check_profile_shape(profile, file);
    if (const std::string base = profile_text(profile, "base", file); !base.empty()) read(base, folder, file);
    if (const std::string like = profile_text(profile, "like", file); !like.empty()) {
      read(like, folder, file);
      mark_as_derived(like);
    }
    const std::string name = profile_text(profile, "name", file);
    machine_->name = name.empty() ? file : name;
    if (profile.find("description") != nullptr) machine_->description = profile_text(profile, "description", file);
    if (profile.find("device") != nullptr) machine_->device.name = profile_text(profile, "device", file);
    machine_->device.is_cpu = machine_->device.name == "cpu";
    if (const Value* kind = profile.find("intra_node")) machine_->intra_node = intra_node_named(*kind, file);
    if (const Value* versions = profile.find("versions")) machine_->versions = *versions;
    if (const Value* runtimes = profile.find("runtimes")) merge_runtimes(*machine_, *runtimes, file);
    for (const Value& group : profile.at("figures").items()) apply_group(group, file);
    for (const Value& doubt : profile.at("doubts").items()) add_doubt(doubt, file);
  }

 private:
  void add_doubt(const Value& entry, const std::string& file) {
    Doubt doubt{entry.is_text() ? entry.as_text() : profile_text(entry, "text", file)};
    doubt.error = to_number(entry.at("error")).value_or(0);
    doubt.kind = doubt_kind_of(entry, doubt.text, file);
    if (doubt.text.empty() || doubt.error < 0) {
      throw InputError({file, "doubts", shown(entry), "this is not a doubt",
                        R"(Write {"text": "...", "error": 0.2, "figures": ["network.efficiency"]}.)"});
    }
    for (const Value& key : entry.at("figures").items()) doubt.keys.push_back(figures_.at(shown(key), file).key);
    machine_->doubts.push_back(std::move(doubt));
  }

  void apply_group(const Value& group, const std::string& file) {
    if (!group.at("values").is_object()) {
      throw InputError({file, "figures", shown(group), "an entry has no values",
                        R"(Write {"basis": "given", "source": "...", "values": {"host.cores": 64}}.)"});
    }
    Origin origin{profile_word<Basis>(group.at("basis"), "basis", file),
                  profile_text(group, "source", file),
                  {},
                  read_fit_quality(group.at("fit"))};
    for (const Value::Member& figure : group.at("values").members()) {
      figures_.set(figure.key, figure.value, file);
      origin.keys.push_back(figure.key);
    }
    record_origin(*machine_, std::move(origin));
  }

  void mark_as_derived(const std::string& relative) {
    for (Origin& origin : machine_->origins) {
      if (origin.basis != Basis::measured) continue;
      origin.basis = Basis::derived;
      origin.source = fmt::format("as {}: {}", relative, origin.source);
    }
  }

  Machine* machine_;
  Figures figures_;
  int layers_ = 0;
};

/// Reports hold this, so it leaves out the notes that no prediction reads.
Value embedding_spec(const Machine& machine) {
  Value profile = to_profile(machine);
  profile.erase("versions");
  profile.erase("description");
  return Value::object({{"gpu", profile}});
}

}  // namespace

IntraNode intra_node_named(const Value& name, const std::string& file) {
  return profile_word<IntraNode>(name, "intra_node", file);
}

void merge_runtimes(Machine& machine, const Value& runtimes, const std::string& file) {
  const auto is_object = [](const Value::Member& runtime) { return runtime.value.is_object(); };
  if (!runtimes.is_object() || !std::ranges::all_of(runtimes.members(), is_object)) {
    throw InputError({file, "runtimes", shown(runtimes), "an object of costs is expected for each runtime",
                      R"(Write {"torch": {"launch_us": 5}}.)"});
  }
  for (const Value::Member& runtime : runtimes.members()) {
    for (const Value::Member& cost : runtime.value.members()) machine.runtimes[runtime.key][cost.key] = cost.value;
  }
}

void record_origin(Machine& machine, Origin origin) {
  const auto restated = [&](const std::string& key) {
    return std::ranges::find(origin.keys, key) != origin.keys.end();
  };
  for (Origin& earlier : machine.origins) std::erase_if(earlier.keys, restated);
  std::erase_if(machine.doubts,
                [&](const Doubt& doubt) { return !doubt.keys.empty() && std::ranges::all_of(doubt.keys, restated); });
  for (Doubt& doubt : machine.doubts) std::erase_if(doubt.keys, restated);
  machine.origins.push_back(std::move(origin));
  std::erase_if(machine.origins, [](const Origin& each) { return each.keys.empty(); });
}

const Origin& origin_of(const Machine& machine, std::string_view key) {
  static const Origin kUnstated{Basis::assumed, "a typical value", {}, {}, true};
  for (const Origin& origin : machine.origins) {
    if (std::ranges::find(origin.keys, key) != origin.keys.end()) return origin;
  }
  return kUnstated;
}

Machine load_profile(const std::string& name_or_path, const std::string& base_folder) {
  Machine machine;
  ProfileReader(machine).read(name_or_path, base_folder, "");
  check_machine(machine, name_or_path);
  if (machine.spec.is_null()) machine.spec = embedding_spec(machine);
  return machine;
}

Machine machine_of_profile(const Value& profile, const std::string& base_folder) {
  Machine machine;
  ProfileReader(machine).apply(profile, base_folder, "machine");
  check_machine(machine, "machine");
  machine.spec = embedding_spec(machine);
  return machine;
}

std::vector<std::string_view> builtin_profile_names() {
  std::vector<std::string_view> names;
  for (const EmbeddedFile& file : machine_profile_files()) {
    if (!file.name.ends_with(kDatasheetSuffix)) names.push_back(file.name);
  }
  return names;
}

Value to_profile(const Machine& machine) {
  Machine base = machine.builtin.empty() ? Machine{} : load_profile(machine.builtin);
  Machine copy = machine;
  const Figures base_figures(base);
  const Figures figures(copy);

  Value profile = Value::object({{"format", kProfileFormat}, {"name", machine.name}});
  if (machine.description != base.description) profile["description"] = machine.description;
  if (!machine.builtin.empty()) profile["base"] = machine.builtin;
  if (machine.device.name != base.device.name) profile["device"] = machine.device.name;
  if (machine.intra_node != base.intra_node) profile["intra_node"] = name_of(machine.intra_node);
  if (!machine.versions.is_null()) profile["versions"] = machine.versions;
  if (machine.runtimes != base.runtimes) profile["runtimes"] = machine.runtimes;
  Value groups = Value::list();
  for (const Origin& origin : machine.origins) {
    Value values = Value::object();
    for (const std::string& key : origin.keys) {
      const Figure& figure = figures.at(key);
      if (origin_of(base, key).source == origin.source && base_figures.at(key).value() == figure.value()) continue;
      values[key] = figure.real != nullptr ? Value(*figure.real) : Value(*figure.count);
    }
    if (values.members().empty()) continue;
    Value group = Value::object({{"basis", name_of(origin.basis)}, {"source", origin.source}});
    if (origin.fit.samples > 0) group["fit"] = fit_quality_value(origin.fit);
    group["values"] = std::move(values);
    groups.push_back(std::move(group));
  }
  profile["figures"] = std::move(groups);
  Value doubts = Value::list();
  for (const Doubt& doubt : machine.doubts) {
    if (std::ranges::find(base.doubts, doubt.text, &Doubt::text) == base.doubts.end())
      doubts.push_back(doubt_value(doubt));
  }
  if (!doubts.items().empty()) profile["doubts"] = std::move(doubts);
  return profile;
}

void check_machine(const Machine& machine, const std::string& file) {
  Machine copy = machine;
  const Figures figures(copy);
  for (const Figure& figure : figures.all()) {
    if (figure.range != Figure::Range::positive || figure.value() > 0) continue;
    throw InputError({file, figure.key, "", "the profile does not state this figure",
                      R"(State it, or name a built-in machine as the profile's "base".)"});
  }
  if (machine.intra_node != IntraNode::pcie && machine.gpu_link.gb_per_s <= 0 && machine.gpus_per_node > 1) {
    throw InputError({file, "intra_node", std::string(name_of(machine.intra_node)),
                      fmt::format("{} has no such link", machine.device.name),
                      "Use pcie, or give the link's one-way rate as intra_node_gb_per_s."});
  }
}

}  // namespace rankcast
