#include "backends/gpu/cuda/loader.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"

namespace recurra::gpu::cuda {
namespace {

namespace fs = std::filesystem;

// Wheels put their libraries under site-packages/nvidia, and PyTorch's and ours lie under the same site-packages.
std::vector<fs::path> wheel_roots() {
  std::vector<fs::path> loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* paths) {
        static_cast<std::vector<fs::path>*>(paths)->emplace_back(object->dlpi_name);
        return 0;
      },
      &loaded);

  std::vector<fs::path> roots;
  for (const fs::path& file : loaded) {
    for (fs::path above = file.lexically_normal().parent_path(); above.is_absolute() && above.has_relative_path();
         above = above.parent_path()) {
      fs::path root = above / "nvidia";
      if (std::find(roots.begin(), roots.end(), root) == roots.end()) roots.push_back(std::move(root));
    }
  }
  return roots;
}

std::string soname(const ToolkitLibrary& library, int major) { return text(library.stem, ".so.", major); }

std::vector<fs::path> candidates(const ToolkitLibrary& library, const std::vector<int>& majors) {
  std::vector<fs::path> files;
  for (const fs::path& root : wheel_roots()) {
    for (const int major : majors) {
      files.push_back(root / (major == 12 ? library.folder : text("cu", major)) / "lib" / soname(library, major));
    }
  }
  for (const int major : majors) {
    files.emplace_back(soname(library, major));  // the system's own search
    if (const char* home = std::getenv("CUDA_HOME"); home != nullptr && *home != '\0') {
      files.push_back(fs::path(home) / "lib64" / soname(library, major));
    }
    files.push_back(fs::path("/usr/local/cuda/lib64") / soname(library, major));
  }
  return files;
}

}  // namespace

void* open_library(const ToolkitLibrary& library, const std::vector<int>& majors) {
  for (const int major : majors) {
    if (void* loaded = dlopen(soname(library, major).c_str(), RTLD_LAZY | RTLD_NOLOAD)) return loaded;
  }
  std::string refusals;
  for (const fs::path& file : candidates(library, majors)) {
    std::error_code error;
    if (file.has_parent_path() && !fs::exists(file, error)) continue;
    if (void* opened = dlopen(file.c_str(), RTLD_LAZY)) return opened;
    refusals += text(refusals.empty() ? "" : "; ", dlerror());
  }
  fail(ErrorKind::device, "the GPU back end needs ", library.stem, ", which could not be opened (", refusals,
       "). Install a CUDA build of PyTorch, or run `pip install ", library.wheel, majors.front() == 12 ? "-cu12" : "",
       "`, or add the CUDA toolkit's lib64 folder to LD_LIBRARY_PATH");
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) {
    fail(ErrorKind::device, file_of(library).string(), " has no function ", name,
         "; update it to one for CUDA 12 or 13");
  }
  return symbol;
}

fs::path file_of(void* library) {
  const link_map* map = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) fail(ErrorKind::device, "could not locate a library: ", dlerror());
  return map->l_name;
}

}  // namespace recurra::gpu::cuda
