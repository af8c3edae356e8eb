// hwloc's archive refers to libudev, which has no archive, for the model names of disks. We read none, and hwloc does
// without when udev_new gives it nothing.
extern "C" {

void* udev_new() { return nullptr; }
void* udev_unref(void* /*udev*/) { return nullptr; }
void* udev_device_new_from_subsystem_sysname(void* /*udev*/, const char* /*subsystem*/, const char* /*name*/) {
  return nullptr;
}
const char* udev_device_get_property_value(void* /*device*/, const char* /*key*/) { return nullptr; }
void* udev_device_unref(void* /*device*/) { return nullptr; }

}  // extern "C"
