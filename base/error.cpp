#include "base/error.hpp"

#include <utility>

namespace rankcast {
namespace {

std::string sentence_of(const InputError::Details& details) {
  std::string text;
  if (!details.file.empty()) text += details.file + ": ";
  if (!details.key.empty()) text += details.key + (details.value.empty() ? "" : " = " + details.value) + ": ";
  text += details.problem;
  if (!details.remedy.empty()) text += ". " + details.remedy;
  return text;
}

}  // namespace

InputError::InputError(Details details) : std::runtime_error(sentence_of(details)), details_(std::move(details)) {}

}  // namespace rankcast
