// The archives of libstdc++ and libgcc call two functions that glibc 2.34 lacks, which would keep dlrun out of the
// images of Ubuntu 22.04 and RHEL 9. The linker's --wrap sends those calls here.
#include <dlfcn.h>
#include <link.h>
#include <sys/random.h>

#include <cstdint>
#include <cstdlib>
#include <span>

// For std::random_device.
extern "C" std::uint32_t random_word() __asm__("__wrap_arc4random");

std::uint32_t random_word() {
  std::uint32_t word = 0;
  if (::getentropy(&word, sizeof word) != 0) std::abort();  // As glibc's does.
  return word;
}

#ifdef DLFO_EH_SEGMENT_TYPE
namespace {

struct Search {
  std::uintptr_t address;
  std::uintptr_t unwind_table = 0;
};

int search_object(dl_phdr_info* object, std::size_t /*size*/, void* data) {
  auto& search = *static_cast<Search*>(data);
  bool holds_address = false;
  std::uintptr_t table = 0;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const std::uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && search.address - start < segment.p_memsz) holds_address = true;
    if (segment.p_type == DLFO_EH_SEGMENT_TYPE) table = start;
  }
  if (holds_address) search.unwind_table = table;
  return holds_address ? 1 : 0;
}

}  // namespace

// For exceptions. On 64-bit machines the unwinder reads only this one field.
extern "C" int find_object(void* address, dl_find_object* result) __asm__("__wrap__dl_find_object");

int find_object(void* address, dl_find_object* result) {
  Search search{reinterpret_cast<std::uintptr_t>(address)};
  if (::dl_iterate_phdr(search_object, &search) == 0) return -1;
  *result = {};
  result->dlfo_eh_frame = reinterpret_cast<void*>(search.unwind_table);  // NOLINT(performance-no-int-to-ptr)
  return 0;
}
#endif
