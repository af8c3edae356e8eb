// Converts between plain structures and Json. A record can grow: a reader skips the fields that it does not know, and
// leaves those that are missing at their defaults.
#pragma once

#include <algorithm>
#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/json.hpp"

namespace dlrun {

// Specialised for each type that can be in a record, with `Json write(const Value&)` and `Value read(const Json&)`.
template <typename Value>
struct Converter;

template <typename Value>
Json to_json(const Value& value) {
  return Converter<Value>::write(value);
}

// Throws a failure if a value is of the wrong kind, or does not fit.
template <typename Value>
Value from_json(const Json& json) {
  return Converter<Value>::read(json);
}

template <typename Value>
requires std::same_as<Value, bool> || std::same_as<Value, std::string>
struct Converter<Value> {
  static Json write(const Value& value) { return value; }
  static Value read(const Json& json) { return json.as<Value>(); }
};

template <std::integral Number>
requires(!std::same_as<Number, bool>) struct Converter<Number> {
  static Json write(Number number) { return static_cast<std::int64_t>(number); }
  static Number read(const Json& json) {
    const auto number = json.as<std::int64_t>();
    if (sizeof(Number) < sizeof number && !std::in_range<Number>(number)) throw failure("a number is out of range");
    return static_cast<Number>(number);
  }
};

template <typename Value>
struct Converter<std::optional<Value>> {
  static Json write(const std::optional<Value>& value) { return value ? to_json(*value) : Json(); }
  static std::optional<Value> read(const Json& json) {
    return json.is<std::nullptr_t>() ? std::nullopt : std::optional(from_json<Value>(json));
  }
};

template <typename Item>
struct Converter<std::vector<Item>> {
  static Json write(const std::vector<Item>& items) {
    Json::Array array;
    array.reserve(items.size());
    for (const Item& item : items) array.push_back(to_json(item));
    return array;
  }
  static std::vector<Item> read(const Json& json) {
    std::vector<Item> items;
    for (const Json& item : json.as<Json::Array>()) items.push_back(from_json<Item>(item));
    return items;
  }
};

template <typename Value, typename Order>
struct Converter<std::map<std::string, Value, Order>> {
  static Json write(const std::map<std::string, Value, Order>& map) {
    Json::Object object;
    for (const auto& [name, value] : map) object.emplace_back(name, to_json(value));
    return object;
  }
  static std::map<std::string, Value, Order> read(const Json& json) {
    std::map<std::string, Value, Order> map;
    for (const auto& [name, value] : json.as<Json::Object>()) map.emplace(name, from_json<Value>(value));
    return map;
  }
};

// Only text can name a member, so these are lists of pairs.
template <typename Value>
struct Converter<std::map<int, Value>> {
  static Json write(const std::map<int, Value>& map) {
    Json::Array pairs;
    for (const auto& [key, value] : map) pairs.emplace_back(Json::Array{key, to_json(value)});
    return pairs;
  }
  static std::map<int, Value> read(const Json& json) {
    std::map<int, Value> map;
    for (const Json& pair : json.as<Json::Array>()) {
      map.emplace(from_json<int>(pair.item(0)), from_json<Value>(pair.item(1)));
    }
    return map;
  }
};

// Takes the first name off a list such as "host, port".
inline std::string_view take_field_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(name.size() + 2, names.size()));
  return name;
}

template <typename... Fields>
Json write_fields(std::string_view names, const Fields&... fields) {
  Json object = Json::Object();
  (object.set(take_field_name(names), to_json(fields)), ...);
  return object;
}

template <typename Field>
void read_field(const Json& json, Field& field) {
  if (!json.is<std::nullptr_t>()) field = from_json<Field>(json);
}

template <typename... Fields>
void read_fields(const Json& json, std::string_view names, Fields&... fields) {
  json.as<Json::Object>();
  (read_field(json[take_field_name(names)], fields), ...);
}

// Gives each member of a structure, in order, its name in the record. Leaving one out fails to compile, and renaming a
// member does not change the record. Use it in namespace dlrun.
#define DLRUN_RECORD(Type, ...)                       \
  template <>                                         \
  struct Converter<Type> {                            \
    static Json write(const Type& record_) {          \
      const auto& [__VA_ARGS__] = record_;            \
      return write_fields(#__VA_ARGS__, __VA_ARGS__); \
    }                                                 \
    static Type read(const Json& json_) {             \
      Type record_;                                   \
      auto& [__VA_ARGS__] = record_;                  \
      read_fields(json_, #__VA_ARGS__, __VA_ARGS__);  \
      return record_;                                 \
    }                                                 \
  };

}  // namespace dlrun
