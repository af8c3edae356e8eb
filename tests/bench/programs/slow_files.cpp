// For LD_PRELOAD: a stand-in for a slow file server. Each call on a path with "/slow-logs" in it, or on a descriptor
// that was opened by one, takes 20 ms longer. FUSE would not do: one client's kernel takes a directory's calls in turn,
// where a thousand nodes would not.
#include <dlfcn.h>
#include <sys/types.h>

#include <bitset>
#include <cstring>
#include <ctime>

namespace {

// By thread, since dlrun's threads for files have descriptors of their own.
thread_local std::bitset<1024> slow_descriptors;

bool is_slow(const char* path) { return std::strstr(path, "/slow-logs") != nullptr; }
bool is_slow(int fd) { return fd >= 0 && fd < 1024 && slow_descriptors[fd]; }

template <typename Result, typename... Arguments>
Result call(const char* name, bool slowly, Arguments... arguments) {
  const timespec delay{0, 20'000'000};
  if (slowly) ::nanosleep(&delay, nullptr);
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// Each has the C library's name only for the linker, so that no header's declaration is in the way.
#define SLOW(Result, name, parameters, first, ...) \
  Result slow_##name parameters __asm__(#name);    \
  Result slow_##name parameters { return call<Result>(#name, is_slow(first), first, __VA_ARGS__); }

SLOW(int, mkdir, (const char* path, mode_t mode), path, mode)
SLOW(int, stat, (const char* path, void* status), path, status)
SLOW(int, rename, (const char* from, const char* to), from, to)
SLOW(int, link, (const char* from, const char* to), from, to)
SLOW(int, statx, (int fd, const char* path, int flags, unsigned mask, void* status), fd, path, flags, mask, status)
SLOW(int, ftruncate, (int fd, off_t size), fd, size)
SLOW(ssize_t, write, (int fd, const void* bytes, size_t size), fd, bytes, size)

int slow_open(const char* path, int flags, mode_t mode) __asm__("open");
int slow_open(const char* path, int flags, mode_t mode) {
  const int fd = call<int>("open", is_slow(path), path, flags, mode);
  if (fd >= 0 && fd < 1024) slow_descriptors[fd] = is_slow(path);
  return fd;
}

int slow_close(int fd) __asm__("close");
int slow_close(int fd) {
  const bool slowly = is_slow(fd);
  if (slowly) slow_descriptors[fd] = false;
  return call<int>("close", slowly, fd);
}
