#include "dlrun/base/json.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "dlrun/base/error.hpp"

namespace dlrun {

using LibraryJson = nlohmann::ordered_json;

// Builds a value from the parser's events. The parser recurses, so without a limit on the depth a peer could overflow
// our stack.
class JsonBuilder {
 public:
  static Json read(std::string_view input, LibraryJson::input_format_t format) {
    JsonBuilder builder;
    if (!LibraryJson::sax_parse(input.begin(), input.end(), &builder, format)) throw failure("it is malformed");
    return std::move(builder.root_);
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(static_cast<std::int64_t>(value)); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool binary(LibraryJson::binary_t& bytes) { return add(std::string(bytes.begin(), bytes.end())); }
  bool start_array(std::size_t /*size*/) { return open(Json::Array()); }
  bool start_object(std::size_t /*size*/) { return open(Json::Object()); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool key(std::string& name) {
    std::get<Json::Object>(open_.back().value_).emplace_back(std::move(name), Json());
    return true;
  }
  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

 private:
  static constexpr std::size_t kMaxDepth = 32;

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* items = std::get_if<Json::Array>(&open_.back().value_)) {
      items->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().value_).back().second = std::move(value);
    }
    return true;
  }

  bool open(Json container) {
    open_.push_back(std::move(container));
    return open_.size() <= kMaxDepth;
  }

  bool close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    return add(std::move(container));
  }

  Json root_;
  std::vector<Json> open_;  // The containers that are being read, outermost first.
};

namespace {

LibraryJson to_library(const Json& json) {
  if (json.is<bool>()) return json.as<bool>();
  if (json.is<std::int64_t>()) return json.as<std::int64_t>();
  if (json.is<double>()) return json.as<double>();
  if (json.is<std::string>()) return json.as<std::string>();
  if (json.is<Json::Array>()) {
    LibraryJson::array_t items;
    items.reserve(json.as<Json::Array>().size());
    for (const Json& item : json.as<Json::Array>()) items.push_back(to_library(item));
    return items;
  }
  if (!json.is<Json::Object>()) return nullptr;
  LibraryJson::object_t members;
  members.reserve(json.as<Json::Object>().size());  // Its keys are const, so growing would copy every member.
  for (const auto& [name, value] : json.as<Json::Object>()) members.emplace_back(name, to_library(value));
  return members;
}

const Json& null_json() {
  static const Json null;
  return null;
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(int value) : value_(std::int64_t{value}) {}
Json::Json(long value) : value_(std::int64_t{value}) {}
Json::Json(long long value) : value_(std::int64_t{value}) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* text) : value_(std::string(text)) {}
Json::Json(std::string text) : value_(std::move(text)) {}
Json::Json(Array items) : value_(std::move(items)) {}
Json::Json(Object members) : value_(std::move(members)) {}
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json::~Json() = default;

Json& Json::operator=(Json other) noexcept {
  value_ = std::move(other.value_);
  return *this;
}

Json Json::parse(std::string_view text) { return JsonBuilder::read(text, LibraryJson::input_format_t::json); }

Json Json::unpack(std::string_view bytes) { return JsonBuilder::read(bytes, LibraryJson::input_format_t::msgpack); }

std::string Json::dump(int indent) const {
  return to_library(*this).dump(indent, ' ', false, LibraryJson::error_handler_t::replace);
}

std::string Json::pack() const {
  std::string bytes;
  LibraryJson::to_msgpack(to_library(*this), bytes);
  return bytes;
}

const Json& Json::operator[](std::string_view name) const {
  if (!is<Object>()) return null_json();
  const auto found = std::ranges::find(as<Object>(), name, &Object::value_type::first);
  return found != as<Object>().end() ? found->second : null_json();
}

const Json& Json::item(std::size_t index) const {
  return is<Array>() && index < as<Array>().size() ? as<Array>()[index] : null_json();
}

void Json::set(std::string_view name, Json value) {
  if (!is<Object>()) refuse_kind();
  auto& members = std::get<Object>(value_);
  const auto found = std::ranges::find(members, name, &Object::value_type::first);
  if (found != members.end()) {
    found->second = std::move(value);
  } else {
    members.emplace_back(name, std::move(value));
  }
}

void Json::set_all(const Json& object) {
  for (const auto& [name, value] : object.as<Object>()) set(name, value);
}

void Json::refuse_kind() { throw failure("a value is missing, or of the wrong kind"); }

}  // namespace dlrun
