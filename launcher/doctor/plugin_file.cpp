#include "doctor/plugin_file.hpp"

#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace dlrun::doctor {
namespace {

using Section = ElfW(Shdr);

// As much of that part as there is.
std::string_view part(std::string_view bytes, std::uint64_t offset, std::uint64_t size = UINT64_MAX) {
  return bytes.substr(std::min<std::uint64_t>(offset, bytes.size()), size);
}

template <typename Value>
std::vector<Value> values_in(std::string_view bytes) {
  std::vector<Value> values(bytes.size() / sizeof(Value));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(Value));
  return values;
}

std::string_view up_to_null(std::string_view bytes) { return bytes.substr(0, bytes.find('\0')); }

// The value of an exported constant. Empty if there is none.
std::string_view constant(std::string_view file, const std::vector<Section>& sections, std::string_view name) {
  const auto content = [&](std::size_t index) {
    return index < sections.size() ? part(file, sections[index].sh_offset, sections[index].sh_size) : "";
  };
  const auto table = std::ranges::find(sections, ElfW(Word){SHT_DYNSYM}, &Section::sh_type);
  if (table == sections.end()) return {};
  for (const auto& symbol : values_in<ElfW(Sym)>(content(table - sections.begin()))) {
    if (symbol.st_shndx >= sections.size() || up_to_null(part(content(table->sh_link), symbol.st_name)) != name) {
      continue;
    }
    return part(content(symbol.st_shndx), symbol.st_value - sections[symbol.st_shndx].sh_addr, symbol.st_size);
  }
  return {};
}

}  // namespace

std::optional<PluginIdentity> identify_plugin(std::string_view bytes) {
  const auto header = values_in<ElfW(Ehdr)>(part(bytes, 0, sizeof(ElfW(Ehdr))));
  if (header.empty() || !bytes.starts_with(ELFMAG)) return std::nullopt;
  const auto sections = values_in<Section>(part(bytes, header[0].e_shoff, header[0].e_shnum * sizeof(Section)));
  const auto name = up_to_null(constant(bytes, sections, "plugin_name"));
  const auto version = values_in<std::uint32_t>(constant(bytes, sections, "plugin_version"));
  if (name.empty() || version.empty()) return std::nullopt;
  return PluginIdentity{std::string(name), fmt::format("{}.{:02}", version[0] >> 16U, (version[0] >> 8U) & 0xffU)};
}

}  // namespace dlrun::doctor
