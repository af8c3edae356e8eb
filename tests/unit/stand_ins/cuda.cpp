// Stands in for NVIDIA's libcuda. STAND_IN_BUSES gives each ordinal's PCI bus, as "41 42 81". STAND_IN_FAULT is hang,
// crash, no-fabric, or islands, with which only neighbouring pairs have peer access.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

constexpr int kSystemNotReady = 802;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool has_fault(std::string_view fault) { return variable("STAND_IN_FAULT") == fault; }

}  // namespace

extern "C" {

int cuInit(unsigned /*flags*/) {
  if (has_fault("hang")) ::pause();
  if (has_fault("crash")) (void)std::raise(SIGKILL);
  return has_fault("no-fabric") ? kSystemNotReady : 0;
}

int cuGetErrorName(int /*error*/, const char** name) {
  *name = "CUDA_ERROR_SYSTEM_NOT_READY";
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = 12040;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(variable("STAND_IN_BUSES").size() + 1) / 3;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) {
  const std::string_view shown = variable("CUDA_VISIBLE_DEVICES");
  const bool has_indexes = !shown.empty() && shown.find_first_not_of("0123456789,") == std::string_view::npos;
  *device = has_indexes ? shown.at(2UL * ordinal) - '0' : ordinal;
  if (int count = 0; cuDeviceGetCount(&count) == 0 && *device >= count)
    *device = ordinal;  // It lists only those shown.
  return 0;
}

int cuDeviceGetPCIBusId(char* address, int size, int device) {
  return std::snprintf(address, size, "0000:%.2s:00.0", &variable("STAND_IN_BUSES").at(3UL * device)) > 0 ? 0 : 1;
}

int cuDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = !has_fault("islands") || device / 2 == peer / 2 ? 1 : 0;
  return 0;
}
}
