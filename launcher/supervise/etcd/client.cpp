#include "supervise/etcd/client.hpp"

#include <sodium/utils.h>

#include <algorithm>
#include <cstdlib>

#include "dlrun/base/json.hpp"

namespace dlrun {
namespace {

using std::chrono::seconds;

constexpr int kBase64 = sodium_base64_VARIANT_ORIGINAL;

std::string to_base64(const std::string& bytes) {
  std::string text(sodium_base64_encoded_len(bytes.size(), kBase64), '\0');
  sodium_bin2base64(text.data(), text.size(), reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
                    kBase64);
  text.pop_back();
  return text;
}

std::string from_base64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  std::size_t size = 0;
  sodium_base642bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(), text.size(), nullptr,
                    &size, nullptr, kBase64);
  bytes.resize(size);
  return bytes;
}

// The gateway leaves out whatever is zero or empty, and writes 64-bit numbers as text.
std::string text_or_empty(const Json& value) { return value.is<std::string>() ? value.as<std::string>() : ""; }
std::int64_t number_or_zero(const Json& value) { return std::strtoll(text_or_empty(value).c_str(), nullptr, 10); }

Duration lifetime_in(const Json& value) {
  return seconds(std::clamp<std::int64_t>(number_or_zero(value), 0, INT32_MAX));
}

}  // namespace

Etcd::Lease EtcdClient::grant(Duration time_to_live) const {
  return number_or_zero(post("lease/grant", {{"TTL", std::chrono::ceil<seconds>(time_to_live).count()}})["ID"]);
}

void EtcdClient::revoke(Lease lease) const { post("lease/revoke", {{"ID", std::to_string(lease)}}); }

Duration EtcdClient::renew(Lease lease) const {
  return lifetime_in(post("lease/keepalive", {{"ID", std::to_string(lease)}})["TTL"]);
}

Duration EtcdClient::time_left(Lease lease) const {
  const Json answer = post("lease/timetolive", {{"ID", std::to_string(lease)}});
  // While etcd's members change their own leader, one may say that a lease lasts for ever.
  return std::min(lifetime_in(answer["TTL"]), lifetime_in(answer["grantedTTL"]));
}

std::vector<Etcd::Entry> EtcdClient::read(const std::vector<std::string>& keys) const {
  Json::Array ranges;
  for (const auto& key : keys) {
    ranges.emplace_back(Json::Object{{"request_range", Json::Object{{"key", to_base64(key)}}}});
  }
  const Json answer = post("kv/txn", {{"success", ranges}});
  std::vector<Entry> entries;
  for (const auto& key : keys) {
    const Json& found = answer["responses"].item(entries.size())["response_range"]["kvs"].item(0);
    entries.push_back({key, from_base64(text_or_empty(found["value"])), number_or_zero(found["lease"]),
                       number_or_zero(found["mod_revision"])});
  }
  return entries;
}

std::optional<std::int64_t> EtcdClient::write_if(const std::vector<Entry>& unchanged,
                                                 const std::vector<Entry>& changes) const {
  Json::Array comparisons;
  for (const Entry& entry : unchanged) {
    comparisons.emplace_back(Json::Object{
        {"key", to_base64(entry.key)}, {"target", "MOD"}, {"mod_revision", std::to_string(entry.revision)}});
  }
  Json::Array puts;
  for (const Entry& entry : changes) {
    const Json::Object put{
        {"key", to_base64(entry.key)}, {"value", to_base64(entry.value)}, {"lease", std::to_string(entry.lease)}};
    puts.emplace_back(Json::Object{{"request_put", put}});
  }
  const Json answer = post("kv/txn", {{"compare", comparisons}, {"success", puts}});
  if (!answer["succeeded"].is<bool>() || !answer["succeeded"].as<bool>()) return std::nullopt;
  return number_or_zero(answer["header"]["revision"]);
}

}  // namespace dlrun
