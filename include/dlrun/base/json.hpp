// A JSON value, as text or as MessagePack. nlohmann/json reads and writes it, and stays behind this header because
// each file that uses its templates takes ten seconds longer to compile.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dlrun {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  // In the order written.

  Json();  // null
  Json(bool value);
  Json(int value);
  Json(long value);  // One of these two is std::int64_t, and a duration may count in the other.
  Json(long long value);
  Json(double value);
  Json(const char* text);
  Json(std::string text);
  Json(Array items);
  Json(Object members);
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(Json other) noexcept;
  ~Json();

  // Both throw a failure if the input is malformed, or nested more deeply than any record of ours.
  static Json parse(std::string_view text);
  static Json unpack(std::string_view bytes);

  // Bytes that are not UTF-8 become U+FFFD. With no indent it is one line.
  std::string dump(int indent = -1) const;
  // MessagePack, which keeps any bytes as they are.
  std::string pack() const;

  // Kind is std::nullptr_t, bool, std::int64_t, double, std::string, Array or Object.
  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(value_);
  }
  // Throws a failure if it is of another kind.
  template <typename Kind>
  const Kind& as() const {
    if (!is<Kind>()) refuse_kind();
    return *std::get_if<Kind>(&value_);
  }

  // Null if there is no such member or item, so that lookups can be chained.
  const Json& operator[](std::string_view name) const;
  const Json& item(std::size_t index) const;
  bool contains(std::string_view name) const { return !(*this)[name].is<std::nullptr_t>(); }

  // Of an object. A member that is there keeps its place.
  void set(std::string_view name, Json value);
  void set_all(const Json& object);

 private:
  friend class JsonBuilder;
  [[noreturn]] static void refuse_kind();

  std::variant<std::nullptr_t, bool, std::int64_t, double, std::string, Array, Object> value_;
};

}  // namespace dlrun
