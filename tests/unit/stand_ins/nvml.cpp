// Stands in for NVIDIA's libnvidia-ml: two GPUs, of which the second has two MIG instances. Built with HANG, it never
// finishes starting up, like a driver whose GPU has fallen off the bus.
#include <unistd.h>

#include <array>
#include <cstdio>

namespace {

struct Device {
  const char* uuid;
  unsigned bus;
};

constexpr std::array kGpus{Device{"GPU-aaaa1111", 0x41}, Device{"GPU-cccc3333", 0x81}};
constexpr std::array kInstances{Device{"MIG-dddd4444", 0}, Device{"MIG-eeee5555", 0}};
constexpr int kNotFound = 6;

}  // namespace

extern "C" {

int nvmlInit_v2() {
#ifdef HANG
  ::pause();
#endif
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = kGpus.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const Device** device) {
  *device = &kGpus.at(index);
  return 0;
}

// In nvmlPciInfo_t the domain, the bus and the device follow 16 bytes of text.
int nvmlDeviceGetPciInfo_v3(const Device* device, unsigned* words) {
  words[5] = device->bus;
  return 0;
}

int nvmlDeviceGetUUID(const Device* device, char* uuid, unsigned size) {
  return std::snprintf(uuid, size, "%s", device->uuid) > 0 ? 0 : kNotFound;
}

int nvmlDeviceGetMaxMigDeviceCount(const Device* /*device*/, unsigned* count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(const Device* device, unsigned index, const Device** instance) {
  if (device != &kGpus[1] || index >= kInstances.size()) return kNotFound;
  *instance = &kInstances.at(index);
  return 0;
}
}
