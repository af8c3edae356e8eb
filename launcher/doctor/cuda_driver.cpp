// The CUDA driver API, loaded at run time. The toolkit gives only its header.
#include "doctor/gpus.hpp"

#ifdef DLRUN_HAS_CUDA_HEADER

#include <cuda.h>
#include <dlfcn.h>

#include <array>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::doctor {
namespace {

class Driver {
 public:
  explicit Driver(void* library) : library_(library) {}

  template <typename Function, typename... Args>
  void call(const char* name, Args... args) const {
    const auto function = reinterpret_cast<Function*>(::dlsym(library_, name));
    if (function == nullptr) throw failure("the library has no {}", name);
    const CUresult result = function(args...);
    if (result == CUDA_SUCCESS) return;
    const char* error = nullptr;
    const auto name_error = reinterpret_cast<decltype(cuGetErrorName)*>(::dlsym(library_, "cuGetErrorName"));
    if (name_error != nullptr) name_error(result, &error);
    if (result == CUDA_ERROR_STUB_LIBRARY) error = "CUDA_ERROR_STUB_LIBRARY";  // A stub cannot name it.
    throw failure("{} gave {} ({})", name, error != nullptr ? error : "an error", static_cast<int>(result));
  }

 private:
  void* library_;
};

#define DLRUN_CALL(function, ...) driver.call<decltype(function)>(#function, __VA_ARGS__)

CudaView ask(const Driver& driver) {
  CudaView view{.state = CudaView::State::kWorks};
  int version = 0;
  int count = 0;
  DLRUN_CALL(cuInit, 0U);
  DLRUN_CALL(cuDriverGetVersion, &version);
  DLRUN_CALL(cuDeviceGetCount, &count);
  view.version = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
  std::vector<CUdevice> devices(count);
  for (int i = 0; i < count; ++i) {
    std::array<char, 32> address{};
    DLRUN_CALL(cuDeviceGet, &devices[i], i);
    DLRUN_CALL(cuDeviceGetPCIBusId, address.data(), static_cast<int>(address.size() - 1), devices[i]);
    view.addresses.push_back(lower_case(address.data()));
  }
  for (int i = 0; i < count; ++i) {
    for (int j = i + 1; j < count; ++j) {
      int there = 0;
      int back = 0;
      DLRUN_CALL(cuDeviceCanAccessPeer, &there, devices[i], devices[j]);
      DLRUN_CALL(cuDeviceCanAccessPeer, &back, devices[j], devices[i]);
      if (there == 0 || back == 0) view.without_peer_access.emplace_back(i, j);
    }
  }
  return view;
}

}  // namespace

CudaView ask_cuda(const std::string& library) {
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return {.state = CudaView::State::kNoLibrary, .error = ::dlerror()};
  try {
    return ask(Driver(handle));
  } catch (const Error& error) {
    return {.state = CudaView::State::kFailed, .error = error.what()};
  }
}

}  // namespace dlrun::doctor

#else

dlrun::doctor::CudaView dlrun::doctor::ask_cuda(const std::string& /*library*/) { return {}; }

#endif
