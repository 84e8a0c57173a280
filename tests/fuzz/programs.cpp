// Fuzzes the reader of program files, and the checker and the simulator behind it.
#include "tests/fuzz/programs.hpp"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

#include "base/error.hpp"
#include "program/file.hpp"
#include "simulator/simulate.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace rankcast {
namespace {

/// Changed bytes seldom leave valid JSON, so this changes one number, or drops or repeats one line.
std::string mutated_program(std::string text, std::minstd_rand& random) {
  constexpr std::array kNumbers{"0", "1", "2", "3", "-1", "65535", "2147483647", "17592186044416", "[9,0]", "1e38"};
  constexpr const char* kDigits = "0123456789";
  const auto line_near = [&] { return text.rfind('\n', random() % text.size()) + 1; };
  const std::size_t digit = text.find_first_of(kDigits, random() % text.size());
  if (random() % 3 != 0 && digit != std::string::npos) {
    const std::size_t first = text.find_last_not_of(kDigits, digit) + 1;
    return text.replace(first, text.find_first_not_of(kDigits, digit) - first, kNumbers[random() % kNumbers.size()]);
  }
  const std::size_t first = line_near();
  const std::string line = text.substr(first, text.find('\n', first) - first + 1);
  return random() % 2 == 0 ? text.erase(first, line.size()) : text.insert(line_near(), line);
}

}  // namespace

void price_programs(std::string_view text) {
  static const std::array kMachines{resolve_machine("dgx-h100"), resolve_machine("rtx-4090")};
  const ProgramFile file = parse_program_text(text, "input");
  try {
    parse_program_text(to_program_text(file.programs, file.job), "output");
  } catch (const InputError&) {
    std::abort();
  }
  try {
    for (const auto& machine : kMachines) simulate(file.programs, *machine, {.timeline = true});
  } catch (const Deadlock&) {  // NOLINT(bugprone-empty-catch): price() refuses these
  }
}

}  // namespace rankcast

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string text(reinterpret_cast<const char*>(data), size);
  if (!rankcast::is_program_text(text) || random() % 4 == 0) return LLVMFuzzerMutate(data, size, most);
  return rankcast::mutated_program(text, random).copy(reinterpret_cast<char*>(data), most);
}
