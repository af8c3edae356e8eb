#include "supervise/etcd/client.hpp"

#include <sodium/utils.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "dlrun/base/json.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

using std::chrono::seconds;

constexpr std::size_t kMaxAnswerSize = 8 << 20;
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

Json parse_or_null(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Error&) {
    return {};
  }
}

// An answer to HTTP/1.0 comes in one piece and ends with the connection, so it takes no HTTP library to read.
Json post(const Endpoint& endpoint, std::string_view method, const Json::Object& request) {
  const std::string address = format_endpoint(endpoint.host, endpoint.port);
  const auto unavailable = [&](std::string_view why) {
    return EtcdUnavailable(fmt::format("etcd at {} ({})", address, why));
  };
  const auto deadline = Clock::now() + Etcd::kTimeout;
  errno = 0;
  const FileDescriptor socket = connect_to(endpoint.host, endpoint.port, deadline);
  if (const int error = errno; !socket) {
    throw unavailable(resolve(endpoint.host).empty() ? "the name does not resolve" : std::strerror(error));
  }
  const std::string body = Json(request).dump();
  write_all(socket.get(), fmt::format("POST /v3/{} HTTP/1.0\r\nHost: {}\r\nContent-Length: {}\r\n\r\n{}", method,
                                      address, body.size(), body));
  const std::string reply = read_to_end(socket.get(), kMaxAnswerSize, deadline).value_or("");
  if (reply.empty()) throw unavailable("it gives no answer to plain HTTP");

  const std::string status_line = reply.substr(0, reply.find_first_of("\r\n"));
  const auto words = split_words(status_line);
  const int status = words.size() > 1 ? parse_number(words[1]).value_or(0) : 0;
  const std::string content = reply.substr(std::min(reply.find("\r\n\r\n"), reply.size()));
  Json answer = parse_or_null(content);
  if (answer.contains("result")) answer = answer["result"];  // One of a stream.
  if (status == 200 && answer.contains("header")) return answer;

  const std::string complaint = text_or_empty(answer["error"]);
  const bool was_cut_short = status == 200 && (trim(content).starts_with('{') || trim(content).empty());
  if (was_cut_short || status == 408 || status == 429 || status >= 500) {
    throw unavailable(complaint.empty() ? "its answer is incomplete" : printable(complaint));
  }
  if (!complaint.empty()) {
    throw failure("etcd at {} refused a request: {}; dlrun needs an etcd that asks for no password", address,
                  printable(complaint));
  }
  throw usage_error("the server at {} answered {}; give --rdzv-endpoint the plain HTTP port of etcd 3.4 or later",
                    address, quote(status_line));
}

Duration lifetime_in(const Json& answer) {
  return seconds(std::clamp<std::int64_t>(number_or_zero(answer["TTL"]), 0, INT32_MAX));
}

}  // namespace

Etcd::Lease EtcdClient::grant(Duration time_to_live) const {
  return number_or_zero(
      post(endpoint_, "lease/grant", {{"TTL", std::chrono::ceil<seconds>(time_to_live).count()}})["ID"]);
}

void EtcdClient::revoke(Lease lease) const { post(endpoint_, "lease/revoke", {{"ID", std::to_string(lease)}}); }

Duration EtcdClient::renew(Lease lease) const {
  return lifetime_in(post(endpoint_, "lease/keepalive", {{"ID", std::to_string(lease)}}));
}

Duration EtcdClient::time_left(Lease lease) const {
  return lifetime_in(post(endpoint_, "lease/timetolive", {{"ID", std::to_string(lease)}}));
}

std::vector<Etcd::Entry> EtcdClient::read(const std::vector<std::string>& keys) const {
  Json::Array ranges;
  for (const auto& key : keys) {
    ranges.emplace_back(Json::Object{{"request_range", Json::Object{{"key", to_base64(key)}}}});
  }
  const Json answer = post(endpoint_, "kv/txn", {{"success", ranges}});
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
  const Json answer = post(endpoint_, "kv/txn", {{"compare", comparisons}, {"success", puts}});
  if (!answer["succeeded"].is<bool>() || !answer["succeeded"].as<bool>()) return std::nullopt;
  return number_or_zero(answer["header"]["revision"]);
}

}  // namespace dlrun
