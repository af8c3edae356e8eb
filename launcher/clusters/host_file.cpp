#include "clusters/host_file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <optional>

#include "clusters/cluster.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

namespace dlrun::clusters {
namespace {

constexpr auto npos = std::string_view::npos;

// What an entry or a line says about its hosts.
struct Details {
  std::string user;
  int slots = 0;
};

int parse_slots(std::string_view text) {
  const auto slots = parse_number(text, 1, kMaxRanksPerNode);
  if (!slots) throw usage_error("{} is not a number of slots from 1 to {}", quote(text), kMaxRanksPerNode);
  return *slots;
}

void set_slots(Details& details, std::string_view text) {
  if (details.slots != 0) throw usage_error("it gives the slots twice");
  details.slots = parse_slots(text);
}

void set_user(Details& details, std::string_view user) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-' || c == '@';
  };
  if (user.empty() || user.front() == '-' || !std::all_of(user.begin(), user.end(), allowed)) {
    throw usage_error("{} is not a user's name", quote(user));
  }
  if (!details.user.empty()) throw usage_error("it gives the user twice");
  details.user = user;
}

// The resolver would read "4" or "10.1" as an address, where it is a stray count or a cut line.
bool is_fit_for_a_starter(const std::string& name) {
  const bool is_numeric = name.find_first_not_of("0123456789.") == npos;
  return is_host_name(name) && (!is_numeric || IpAddress::parse(name));
}

// Splits at commas and white space, but not inside brackets.
std::vector<std::string_view> split_entries(std::string_view list) {
  std::vector<std::string_view> entries;
  bool in_brackets = false;
  for (std::size_t start = 0, end = 0; end <= list.size(); ++end) {
    const char c = end < list.size() ? list[end] : ',';
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (end < list.size() && (in_brackets || std::string_view(", \t\r\n").find(c) == npos)) continue;
    if (end > start) entries.push_back(list.substr(start, end - start));
    start = end + 1;
  }
  return entries;
}

// Adds up the mentions of each host.
class Tally {
 public:
  // [USER@]NAME[:SLOTS], where NAME may hold ranges or be an IPv6 address, which needs brackets before :SLOTS.
  void add_entry(std::string_view entry, Details details) {
    if (const auto at = entry.rfind('@'); at != npos) {
      set_user(details, entry.substr(0, at));
      entry.remove_prefix(at + 1);
    }
    const auto colon = entry.rfind(':');
    if (colon != npos && (colon == entry.find(':') || entry[colon - 1] == ']')) {
      set_slots(details, entry.substr(colon + 1));
      entry = entry.substr(0, colon);
    }
    if (entry.empty() || entry.find(':') != npos) {
      const bool in_brackets = entry.starts_with('[') && entry.ends_with(']');
      add(std::string(in_brackets ? entry.substr(1, entry.size() - 2) : entry), details);
    } else {
      for (const auto& name : expand_hosts(entry)) add(name, details);
    }
  }

  std::vector<ListedHost> finish(std::string_view source) && {
    if (hosts_.empty()) throw usage_error("{} names no host", source);
    // Where names are repeated to count slots, a name that stands once has one.
    for (ListedHost& host : hosts_) host.slots = std::max(host.slots, counts_by_repeating_ ? 1 : 0);
    return std::move(hosts_);
  }

 private:
  void add(const std::string& name, const Details& details) {
    if (!is_fit_for_a_starter(name)) throw usage_error("{} is not a host's name or address", quote(name));
    const auto [known, is_new] = positions_.try_emplace(details.user + "@" + name, hosts_.size());
    if (is_new) {
      hosts_.push_back({name, details.user, details.slots, entries_});
    } else {
      int& slots = hosts_[known->second].slots;
      counts_by_repeating_ |= slots == 0 && details.slots == 0;
      slots = std::max(slots, 1) + std::max(details.slots, 1);
      if (slots > kMaxRanksPerNode) throw usage_error("it gives {} more than {} slots", name, kMaxRanksPerNode);
    }
    if (std::ssize(hosts_) > kMaxNodes) throw usage_error("it makes more than {} hosts", kMaxNodes);
    if (++entries_ > static_cast<int>(kMaxHosts)) throw usage_error("it makes more than {} entries", kMaxHosts);
  }

  std::vector<ListedHost> hosts_;
  std::map<std::string, std::size_t> positions_;
  int entries_ = 0;
  bool counts_by_repeating_ = false;
};

// The words after the host: a count, Grid Engine's "COUNT QUEUE@HOST [PROCESSORS]", or KEY=VALUE pairs.
Details parse_details(std::string_view text) {
  Details details;
  const auto words = split_words(text);
  const bool names_queue = words.size() > 1 && words.size() <= 3 && words[1].find('@') != npos;
  if ((words.size() == 1 || names_queue) && std::isdigit(static_cast<unsigned char>(words[0][0])) != 0) {
    return {.slots = parse_slots(words[0])};
  }
  int max_slots = 0;
  while (!(text = trim(text)).empty()) {
    const auto equals = text.find('=');
    const auto key = trim(text.substr(0, equals));
    if (equals == npos) throw usage_error("{} is not understood after a host", quote(key));
    text = trim(text.substr(equals + 1));
    const auto value = text.substr(0, text.find_first_of(" \t"));
    text.remove_prefix(value.size());
    if (key == "slots") {
      set_slots(details, value);
    } else if (key == "max_slots" || key == "max-slots") {
      max_slots = parse_slots(value);
    } else if (key == "user" || key == "username") {
      set_user(details, value);
    } else {
      throw usage_error("{} is not one of slots, max_slots and user", quote(key));
    }
  }
  if (details.slots == 0) details.slots = max_slots;  // As Open MPI has it.
  return details;
}

void add_line(Tally& tally, std::string_view line) {
  if (line.size() > kMaxHostLineLength) throw usage_error("it is longer than {} KiB", kMaxHostLineLength >> 10);
  line = trim(line.substr(0, line.find('#')));
  const auto hosts = line.substr(0, line.find_first_of(" \t"));
  const Details details = parse_details(line.substr(hosts.size()));
  for (const auto entry : split_entries(hosts)) tally.add_entry(entry, details);
}

// Windows PowerShell's > writes UTF-16. Only a comment can hold more than ASCII, so the rest need not survive.
std::string without_utf16(std::string bytes) {
  const bool is_little_endian = bytes.starts_with("\xFF\xFE");
  if (!is_little_endian && !bytes.starts_with("\xFE\xFF")) return bytes;
  const std::size_t low = is_little_endian ? 0 : 1;
  std::string text;
  for (std::size_t i = 2; i < bytes.size(); i += 2) {
    text += i + 1 < bytes.size() && bytes[i + 1 - low] == 0 ? bytes[i + low] : '?';
  }
  return text;
}

std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  // Files joined with cat have their marks in the middle.
  return skip_byte_order_marks(line);
}

}  // namespace

std::vector<ListedHost> read_host_file(const std::string& path, std::string_view origin) {
  const std::string source = fmt::format("the host file {} ({})", quote(path), origin);
  auto bytes = read_file(path, kMaxHostFileSize);
  if (!bytes) throw usage_error("cannot read {}: {}", source, std::strerror(errno));
  if (bytes->size() > kMaxHostFileSize) throw usage_error("{} is larger than {} MiB", source, kMaxHostFileSize >> 20);
  const std::string text = without_utf16(*std::move(bytes));

  Tally tally;
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) {
    const auto line = take_line(rest);
    try {
      if (!line.empty()) add_line(tally, line);
    } catch (const Error& error) {
      throw usage_error("line {} of {} is {}: {}; write one host on each line, as in 'gpu01' or 'gpu01 slots=8'",
                        number, source, quote(line), error.what());
    }
  }
  return std::move(tally).finish(source);
}

std::vector<ListedHost> parse_host_list(std::string_view list, std::string_view origin) {
  Tally tally;
  for (const auto entry : split_entries(list)) {
    try {
      tally.add_entry(entry, {});
    } catch (const Error& error) {
      throw usage_error("{} in {} is not valid: {}; a valid list is gpu[01-04]:8,ada@login", quote(entry), origin,
                        error.what());
    }
  }
  return std::move(tally).finish(origin);
}

}  // namespace dlrun::clusters
