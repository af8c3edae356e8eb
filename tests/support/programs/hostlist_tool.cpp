// Reads a host list per line. Prints its hosts, or with --fold the list folded anew, or else "error: MESSAGE".
#include <iostream>
#include <string>
#include <string_view>

#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"

int main(int argc, char** argv) {
  const bool fold = argc > 1 && std::string_view(argv[1]) == "--fold";
  for (std::string list; std::getline(std::cin, list);) {
    try {
      const auto hosts = dlrun::expand_hosts(list);
      std::cout << (fold ? dlrun::fold_hosts(hosts) : dlrun::join(hosts, " ")) << '\n';
    } catch (const std::exception& error) {
      std::cout << "error: " << error.what() << '\n';
    }
  }
}
