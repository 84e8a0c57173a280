#include "machine/machine.hpp"

#include <filesystem>
#include <string>

#include "base/error.hpp"
#include "machine/doubts.hpp"
#include "machine/profile.hpp"
#include "model/helpers.hpp"
#include "support/catch.hpp"

namespace rankcast {
namespace {

std::string machine_error(const Value& spec, const std::string& folder = "") {
  try {
    resolve_machine(spec, folder);
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace

TEST_CASE("every GPU name has a profile that resolves back") {
  for (const char* name : {"v100-sxm-16gb",  "v100-sxm-32gb", "a100-sxm-40gb", "a100-sxm-80gb", "a100-pcie-40gb",
                           "a100-pcie-80gb", "a800-sxm-80gb", "h100-sxm",      "h100-pcie",     "h800-sxm",
                           "h200-sxm",       "gh200",         "b200-sxm",      "l40s",          "a40",
                           "a10g",           "rtx-a6000",     "rtx-3090",      "rtx-4090",      "mi300x"}) {
    const auto machine = resolve_machine(name);
    CHECK(machine->device.name == name);
    CHECK(resolve_machine(to_value(*machine))->name == name);
  }
  CHECK(resolve_machine({})->name == kDefaultMachine);
  CHECK(resolve_machine("DGX_H100")->device.name == "h100-sxm");
  CHECK_FALSE(resolve_machine("v100-sxm-16gb")->device.supports(DType::bf16));
}

TEST_CASE("each figure keeps its origin") {
  CHECK(origin_of(*resolve_machine("dgx-h100"), "device.bf16_tflops").basis == Basis::datasheet);
  CHECK(origin_of(*resolve_machine("a100-sxm-80gb"), "device.memory_mib").basis == Basis::measured);
  CHECK(origin_of(*resolve_machine("a800-sxm-80gb"), "device.memory_mib").basis == Basis::derived);
  CHECK(origin_of(*resolve_machine("dgx-h100"), "overlap.compute_slowdown").basis == Basis::derived);
  CHECK(origin_of(*resolve_machine("dgx-h100"), "overlap.communication_slowdown").basis == Basis::assumed);
}

TEST_CASE("the object form changes only what it states") {
  const auto machine = resolve_machine(parse_json(
      R"({"gpu": "h100-sxm", "gpus_per_node": 2, "intra_node": "pcie", "gpu_memory_gib": "40GB", "host.cores": 7})"));
  CHECK(machine->gpus_per_node == 2);
  CHECK(machine->intra_node == IntraNode::pcie);
  CHECK(machine->device.memory_bytes() == 40 * kGiB);
  CHECK(machine->network.node_gbps == 3200);
  CHECK(origin_of(*machine, "host.cores").basis == Basis::given);
  CHECK(resolve_machine(to_value(*machine))->host.cores == 7);
  CHECK(resolve_machine("{gpu: l40s, nics: 2}")->network.nics == 2);
}

TEST_CASE("a bad machine is refused with its key and a remedy") {
  CHECK(mentions(machine_error("h100-smx"), "h100-sxm"));
  CHECK(mentions(machine_error("{gpu: h100-sxm, gpus_per_nod: 4}"), "gpus_per_node"));
  CHECK(mentions(machine_error("{gpu: h100-sxm, inter_node_gbps: -1}"), "machine.inter_node_gbps = -1"));
  CHECK(mentions(machine_error("{gpu: h100-sxm, gpus_per_node: 2.5}"), "whole number"));
  CHECK(mentions(machine_error("{gpu: rtx-4090, intra_node: nvswitch}"), "has no such link"));
  CHECK(mentions(machine_error("{gpus_per_node: 8}"), "does not name its GPU"));
}

TEST_CASE("a written profile holds only its changes and reads back") {
  const ScratchFolder folder;
  Machine machine = load_profile("dgx-a100");
  machine.host.cores = 3;
  record_origin(machine, {Basis::measured, "counted", {"host.cores"}, {}});
  const Value profile = to_profile(machine);
  CHECK(profile.at("figures").items().size() == 1);
  folder.write("mine.json", to_json(profile));

  const auto again = resolve_machine("mine.json", folder.path());
  CHECK(again->host.cores == 3);
  CHECK(origin_of(*again, "host.cores").source == "counted");
  CHECK(resolve_machine(to_value(*again))->host.cores == 3);
}

TEST_CASE("files that are not whole profiles are named") {
  const ScratchFolder folder;
  const auto error_of = [&](const char* text) {
    folder.write("p.json", text);
    return machine_error("p.json", folder.path());
  };
  CHECK(mentions(error_of(R"({"hidden_size": 8})"), "not a machine profile"));
  CHECK(mentions(error_of(R"({"format": 2, "figures": []})"), "later version"));
  CHECK(mentions(error_of(R"({"format": 1, "figures": []})"), "does not state"));
  CHECK(mentions(error_of(R"({"format": 1, "base": "p.json", "figures": []})"), "each other"));
  CHECK(mentions(error_of(R"({"format": 1, "base": "a40"})"), "figures: the profile lacks"));
  CHECK(mentions(error_of(R"({"format": 1, "base": "a40", "figurse": []})"), "Did you mean figures"));
  CHECK(mentions(error_of(R"({"base": "a40", "figures": []})"), "format: the profile lacks"));
}

TEST_CASE("a resolved machine holds its profile, and its path only as it was typed") {
  const ScratchFolder folder;
  folder.write("p.json", R"({"format": 1, "base": "a40", "figures": []})");
  const std::string typed = std::filesystem::relative(folder.path()).string() + "/p.json";
  const auto machine = resolve_machine(Value::object({{"gpu", typed}}));
  CHECK(machine->name == typed);
  std::filesystem::remove(typed);
  const auto again = resolve_machine(to_value(*machine));
  CHECK(again->name == typed);
  CHECK(to_value(*again) == to_value(*machine));
}

TEST_CASE("up to eight cards of a bare GPU name are one machine") {
  const auto machine = machine_for_job(resolve_machine("rtx-4090"), 8);
  CHECK(machine->gpus_per_node == 8);
  CHECK(machine->host.memory_gib == 512);
  CHECK(to_value(*machine) == "rtx-4090");
  CHECK(machine_for_job(resolve_machine("{gpu: rtx-4090, host_memory_gib: 200}"), 4)->host.memory_gib == 200);
  const auto per_node = [](const char* spec, Count gpus) {
    return machine_for_job(resolve_machine(spec), gpus)->gpus_per_node;
  };
  CHECK(per_node("{gpu: rtx-4090, host_memory_gib: 200}", 4) == 4);
  CHECK(per_node("rtx-4090", 16) == 2);
  CHECK(per_node("{gpu: rtx-4090, gpus_per_node: 2}", 8) == 2);
  CHECK(per_node("{gpu: rtx-4090, inter_node_gbps: 25}", 8) == 2);
  CHECK(per_node("gh200", 8) == 4);
}

TEST_CASE("a doubt is inherited, and goes with its figures") {
  const ScratchFolder folder;
  Machine machine = load_profile("dgx-h100");
  machine.doubts.push_back({"the log was odd", {"network.efficiency", "network.hop_us"}, 0.4});
  folder.write("a.json", to_json(to_profile(machine)));
  folder.write("b.json", R"({"format": 1, "base": "a.json", "figures": []})");
  Machine heir = load_profile("b.json", folder.path());
  CHECK(mentions(doubts_about(heir), "the log was odd"));
  CHECK(doubted_error(heir, "network.efficiency") == Approx(0.4));
  CHECK(doubted_error(heir, "matmul.16bit.efficiency") == 0);
  record_origin(heir, {Basis::measured, "again", {"network.efficiency"}});
  CHECK(doubted_error(heir, "network.efficiency") == 0);
  CHECK(doubts_about(heir).size() == 1);
  record_origin(heir, {Basis::measured, "again", {"network.hop_us"}});
  CHECK(doubts_about(heir).empty());
}

TEST_CASE("noisy measurements are doubted") {
  Machine machine = load_profile("dgx-h100");
  record_origin(machine, {Basis::measured, "here", {"matmul.16bit.efficiency"}, {.samples = 9, .noise = 0.25}});
  CHECK(mentions(doubts_about(machine), "25% (matmul.16bit)"));
  CHECK(doubted_error(machine, "matmul.16bit.efficiency") > 0.5);
}

TEST_CASE("a stated figure that has no effect is named") {
  const auto doubts = [](const char* spec) { return doubts_about(*resolve_machine(spec)); };
  CHECK(doubts("{gpu: b200-sxm, nvlink_domain: 72}").empty());
  CHECK(mentions(doubts("{gpu: v100-sxm-32gb, nvlink_domain: 72}"), "gpu_link.domain has no effect"));
  CHECK(mentions(doubts("{gpu: rtx-4090, intra_node_gb_per_s: 50}"), "intra_node is pcie"));
  CHECK(mentions(doubts("{gpu: a40, matmul.fp8.efficiency: 0.5}"), "has no effect"));
  CHECK(mentions(doubts("{gpu: a40, nvme_gib: 0, nvme_read_gb_per_s: 5}"), "no NVMe"));
  CHECK(doubts("{gpu: h100-sxm, gpu_link.domain: 4, pcie_peers.efficiency: 0.5}").empty());
  for (const auto& machine : builtin_machines()) CHECK(doubts_about(*machine).empty());
}

}  // namespace rankcast
