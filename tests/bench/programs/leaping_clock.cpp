// For LD_PRELOAD: the clocks are 61 s ahead for each byte in the file that CLOCK_LEAPS names. An attempt that adds a
// byte therefore seems to have run for a minute, and dlrun restarts it with no pause.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

int leaping_clock(clockid_t clock, timespec* time) __asm__("clock_gettime");
int leaping_clock(clockid_t clock, timespec* time) {
  static const char* const path = std::getenv("CLOCK_LEAPS");
  if (::syscall(SYS_clock_gettime, clock, time) != 0) return -1;
  struct stat leaps {};
  if (path != nullptr && ::stat(path, &leaps) == 0) time->tv_sec += 61 * leaps.st_size;
  return 0;
}
