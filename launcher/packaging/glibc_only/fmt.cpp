// fmt's compiled part, which Debian ships only as a shared library. Built without inlining, this one call leaves a
// definition of all that formatting needs.
#define FMT_HEADER_ONLY 1
#include <fmt/format.h>

namespace dlrun {

std::string define_formatting(fmt::string_view format, fmt::format_args arguments) {
  return fmt::vformat(format, arguments);
}

}  // namespace dlrun
