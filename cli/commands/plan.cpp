#include "api/planning/plan.hpp"

#include <algorithm>
#include <csignal>

#include <fmt/core.h>

#include "api/planning/launch/plan_files.hpp"
#include "base/new_folder.hpp"
#include "cli/arguments.hpp"
#include "cli/output_kinds.hpp"
#include "cli/progress.hpp"
#include "report/csv.hpp"
#include "report/json/plan_json.hpp"
#include "report/text/format.hpp"
#include "report/text/plan_text.hpp"

namespace rankcast {
namespace {

volatile std::sig_atomic_t stop_asked = 0;

/// While it lives, a first Ctrl-C only asks to stop; a second ends the program.
class StopOnInterrupt {
 public:
  StopOnInterrupt() {
    struct sigaction action{};
    action.sa_handler = [](int) { stop_asked = 1; };
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    sigaction(SIGINT, &action, &previous_);
  }
  StopOnInterrupt(const StopOnInterrupt&) = delete;
  StopOnInterrupt& operator=(const StopOnInterrupt&) = delete;
  ~StopOnInterrupt() { sigaction(SIGINT, &previous_, nullptr); }

 private:
  struct sigaction previous_{};
};

/// Those that api/planning/plan.hpp takes under the same names.
std::vector<Option> search_flags() {
  using enum OptionKind;
  return {
      {"top", text, "N", "Show so many plans that really differ (default 5)"},
      {"headroom", text, "PERCENT", "Leave this much of GPU memory and host RAM free (default 8)"},
      {"tune", text, "KEY,...", "Search these keys although your files give them"},
      {"maximize", text, "KEY", "Find the largest that fits", {"seq-len", "micro-batch"}},
      {"tokens", text, "N", "Tokens to train on, as in 300B: gives days and GPU-hours"},
      {"price", text, "X,...", "Of a GPU-hour, for each machine"},
      {"mtbf", text, "HOURS", "The job's mean time between failures: gives the checkpoint interval and the goodput"},
      {"checkpoint-speed", text, "GB/S", "At which the whole job writes and reads a checkpoint; goes with --mtbf"},
      {"exhaustive", flag, "", "Simulate the whole grid, without bounds"},
      {"threads", text, "N", "Search on so many (default: all cores); the answer is the same"}};
}

PlanReport search_with_progress(const Arguments& arguments) {
  Progress progress;
  const StopOnInterrupt stop;
  PlanRequest request{.scenario = arguments.scenario(), .progress = [&](double share, std::string_view text) {
                        progress.update(share, text);
                        return stop_asked == 0;
                      }};
  for (const Option& option : search_flags()) {
    if (!arguments.has(option.name)) continue;
    std::string key = option.name;
    std::ranges::replace(key, '-', '_');
    request.options[key] =
        option.kind == OptionKind::flag ? Value(arguments.flag(option.name)) : Value(*arguments.text(option.name));
  }
  return find_plans(request);
}

ExitStatus status_of_plans(const PlanReport& report) {
  if (!report.undecided().empty()) return ExitStatus::no_verdict;
  return report.plans.empty() ? ExitStatus::does_not_fit : ExitStatus::done;
}

Outcome run_plan(const Arguments& arguments, const Style& style) {
  const auto csv = arguments.output("csv", kTableOutput);
  const auto folder = arguments.text("save");
  if (folder) check_new_folder(*folder);
  const PlanReport report = search_with_progress(arguments);
  Outcome outcome{.document = to_value(report), .text = render_plans(report, style), .status = status_of_plans(report)};
  if (folder && !report.plans.empty()) {
    const std::vector<std::string> names = save_plan(report.plans.front().simulation.resolved, *folder);
    outcome.document["saved"] = Value::list_of(names);
    outcome.text += fmt::format("\n{}  {} in {}\n", style.bold("Saved"), joined(names, ", "), printable(*folder));
  }
  if (csv) csv->write(to_csv(plan_rows(report)));
  return outcome;
}

}  // namespace

Command plan_command() {
  std::vector<Option> options = search_flags();
  options.push_back({"save", OptionKind::path, "DIR", "Write the first plan and what launches it into a new folder"});
  options.push_back({"csv", OptionKind::output_file, "FILE", "Also write the plans as CSV"});
  return {
      .name = "plan",
      .summary = "Which configuration, on how many GPUs, at what cost?",
      .description =
          "Keeps the keys that you give and searches the rest. --gpus, --machine and --framework take lists with "
          "commas; without --gpus it finds the fewest that fit. Ctrl-C prints the best so far. Exits with status 3 if "
          "no plan fits, and 5 if a setting that is not modelled leaves that open.",
      .examples = {{"The best plan for one node, ready to launch",
                    "rankcast plan --model llama-3.1-8b --gpus 8 --seq-len 4k --global-batch 32 --save best"},
                   {"How many GPUs, how long, and at what cost",
                    "rankcast plan --model qwen3-8b --machine a100-sxm-80gb --global-batch 16 --tokens 1B --price 2"},
                   {"The longest sequence",
                    "rankcast plan --model qwen3-8b --gpus 8 --zero-stage 3 --cp 1 --tp 1 --maximize seq-len"}},
      .options = options,
      .run = run_plan};
}

}  // namespace rankcast
