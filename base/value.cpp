#include "base/value.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace rankcast {

Value::Value() = default;
Value::Value(bool flag) : kind_(Kind::boolean), integer_(flag ? 1 : 0) {}
Value::Value(std::int64_t number) : kind_(Kind::integer), integer_(number), real_(static_cast<double>(number)) {}
Value::Value(double number) : kind_(Kind::real), real_(number) {}
Value::Value(std::string text) : kind_(Kind::text), text_(std::move(text)) {}
Value::Value(std::string_view text) : Value(std::string(text)) {}
Value::Value(const char* text) : Value(std::string(text)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value Value::list(std::vector<Value> items) {
  Value result;
  result.kind_ = Kind::list;
  result.items_ = std::move(items);
  return result;
}

Value Value::object(std::initializer_list<Member> members) {
  Value result;
  result.kind_ = Kind::object;
  result.members_ = members;
  return result;
}

void Value::require(Kind kind, const char* name) const {
  if (kind_ != kind) throw std::runtime_error(std::string("expected ") + name + ", found " + to_json(*this));
}

bool Value::as_bool() const {
  require(Kind::boolean, "true or false");
  return integer_ != 0;
}

std::int64_t Value::as_integer() const {
  require(Kind::integer, "a whole number");
  return integer_;
}

double Value::as_real() const {
  if (kind_ != Kind::integer) require(Kind::real, "a number");
  return real_;
}

const std::string& Value::as_text() const {
  require(Kind::text, "text");
  return text_;
}

const Value* Value::find(std::string_view key) const {
  for (const Member& member : members_) {
    if (member.key == key) return &member.value;
  }
  return nullptr;
}

const Value& Value::at(std::string_view key) const {
  static const Value kNull;
  const Value* found = find(key);
  return found != nullptr ? *found : kNull;
}

Value& Value::operator[](std::string_view key) {
  if (is_null()) kind_ = Kind::object;
  require(Kind::object, "an object");
  for (Member& member : members_) {
    if (member.key == key) return member.value;
  }
  return members_.emplace_back(Member{std::string(key), {}}).value;
}

void Value::erase(std::string_view key) {
  std::erase_if(members_, [key](const Member& member) { return member.key == key; });
}

void Value::push_back(Value item) {
  if (is_null()) kind_ = Kind::list;
  require(Kind::list, "a list");
  items_.push_back(std::move(item));
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number() && kind_ != other.kind_) return real_ == other.real_;
  return kind_ == other.kind_ && integer_ == other.integer_ && real_ == other.real_ && text_ == other.text_ &&
         items_ == other.items_ && members_ == other.members_;
}

}  // namespace rankcast
