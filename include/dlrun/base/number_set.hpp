// Sets of CPUs or NUMA nodes, as sorted lists.
#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

namespace dlrun {

inline bool holds(const std::vector<int>& set, int number) {
  return std::binary_search(set.begin(), set.end(), number);
}

inline std::vector<int> common(const std::vector<int>& a, const std::vector<int>& b) {
  std::vector<int> result;
  std::set_intersection(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(result));
  return result;
}

inline void add_to(std::vector<int>& set, const std::vector<int>& numbers) {
  for (const int number : numbers) {
    const auto place = std::lower_bound(set.begin(), set.end(), number);
    if (place == set.end() || *place != number) set.insert(place, number);
  }
}

}  // namespace dlrun
