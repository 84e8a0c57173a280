// The tree that JSON and YAML documents are read into and written from. It keeps the JSON library, which is slow to
// compile, inside one source file.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace rankcast {

class Value {
 public:
  enum class Kind : std::uint8_t { null, boolean, integer, real, text, list, object };
  struct Member;

  Value();
  Value(bool flag);
  Value(std::int64_t number);
  template <std::integral Integer>
  Value(Integer number) : Value(static_cast<std::int64_t>(number)) {}
  Value(double number);
  Value(std::string text);
  Value(std::string_view text);
  Value(const char* text);
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value list(std::vector<Value> items = {});
  static Value object(std::initializer_list<Member> members = {});
  template <class Range>
  static Value list_of(const Range& range) {
    Value result = list();
    for (const auto& item : range) result.push_back(item);
    return result;
  }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_null() const { return kind_ == Kind::null; }
  [[nodiscard]] bool is_number() const { return kind_ == Kind::integer || kind_ == Kind::real; }
  [[nodiscard]] bool is_text() const { return kind_ == Kind::text; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::list; }
  [[nodiscard]] bool is_object() const { return kind_ == Kind::object; }

  // These throw std::runtime_error on another kind. Users' files are read through checks that name the key.
  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] std::int64_t as_integer() const;
  [[nodiscard]] double as_real() const;
  [[nodiscard]] const std::string& as_text() const;

  /// Empty unless this is a list.
  [[nodiscard]] const std::vector<Value>& items() const { return items_; }
  /// In the order written; empty unless this is an object.
  [[nodiscard]] const std::vector<Member>& members() const { return members_; }

  [[nodiscard]] const Value* find(std::string_view key) const;
  /// The member, or null where there is none.
  [[nodiscard]] const Value& at(std::string_view key) const;
  /// The member, added if absent. A null value becomes an object.
  Value& operator[](std::string_view key);
  void erase(std::string_view key);
  void push_back(Value item);

  bool operator==(const Value& other) const;

 private:
  void require(Kind kind, const char* name) const;

  Kind kind_ = Kind::null;
  std::int64_t integer_ = 0;
  double real_ = 0;
  std::string text_;
  std::vector<Value> items_;
  std::vector<Member> members_;
};

struct Value::Member {
  std::string key;
  Value value;
  bool operator==(const Member& other) const = default;
};

/// Strict JSON that rankcast wrote itself; throws std::runtime_error. Users' files go through a lenient reader.
Value parse_json(std::string_view text);
/// A negative indent gives one line.
std::string to_json(const Value& value, int indent = -1);

}  // namespace rankcast
