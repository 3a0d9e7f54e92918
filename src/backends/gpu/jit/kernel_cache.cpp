#include "backends/gpu/jit/kernel_cache.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>

#include "backends/gpu/jit/disk_cache.hpp"

namespace recurra::gpu {
namespace {

// Deferred: the first thread to wait for it makes it, and any other waits for that one.
using Binary = std::shared_future<std::vector<std::byte>>;

std::string disk_key(const Compiler& compiler, const std::string& architecture, const KernelSource& source) {
  return text(source.unit(), architecture, '\n', compiler.identity());
}

std::vector<std::byte> read_or_compile(const Compiler* compiler, const std::string& architecture,
                                       const KernelSource& source) {
  const std::string key = disk_key(*compiler, architecture, source);
  if (auto cached = read_cached(source.name, key)) return std::move(*cached);
  std::vector<std::byte> binary = compiler->compile(source, architecture).binary;
  write_cached(source.name, key, binary);
  return binary;
}

class KernelCache {
 public:
  const Kernel* find(const Runtime& runtime, const KernelSource& source) {
    const std::scoped_lock lock(tables_);
    const auto& kernels = kernels_[&runtime];
    const auto found = kernels.find(source);
    return found == kernels.end() ? nullptr : found->second.get();
  }

  Binary binary(const Runtime& runtime, const KernelSource& source) {
    const BinaryKey key = key_of(runtime, source);
    const std::scoped_lock lock(tables_);
    Binary& binary = binaries_[key];
    if (!binary.valid()) {
      binary = std::async(std::launch::deferred, read_or_compile, std::get<0>(key), std::get<1>(key), source);
    }
    return binary;
  }

  bool has_binary(const Runtime& runtime, const KernelSource& source) {
    const BinaryKey key = key_of(runtime, source);
    const std::scoped_lock lock(tables_);
    return binaries_.contains(key);
  }

  // Lets the next call try again if the binary could not be made.
  void forget_failure(const Runtime& runtime, const KernelSource& source, const Binary& binary) {
    try {
      binary.get();
    } catch (...) {
      const BinaryKey key = key_of(runtime, source);
      const std::scoped_lock lock(tables_);
      binaries_.erase(key);
    }
  }

  const Kernel* load(Runtime& runtime, const KernelSource& source, const std::vector<std::byte>& binary) {
    const std::scoped_lock one_at_a_time(loading_);
    if (const Kernel* loaded = find(runtime, source)) return loaded;
    std::unique_ptr<Kernel> kernel = runtime.load(binary, source.name);
    const std::scoped_lock lock(tables_);
    return (kernels_[&runtime][source] = std::move(kernel)).get();
  }

 private:
  // Devices of one architecture share a binary, but never a kernel.
  using BinaryKey = std::tuple<const Compiler*, std::string, KernelSource>;

  static BinaryKey key_of(const Runtime& runtime, const KernelSource& source) {
    return {&runtime.compiler(), runtime.properties().architecture, source};
  }

  std::mutex loading_;  // apart from tables_, since loading may wait for the device
  std::mutex tables_;
  std::map<BinaryKey, Binary> binaries_;
  std::map<const Runtime*, std::map<KernelSource, std::unique_ptr<Kernel>>> kernels_;
};

KernelCache& the_cache() {
  static KernelCache& cache = *new KernelCache;  // never destroyed: at exit the driver may have gone first
  return cache;
}

}  // namespace

bool is_compiled(const Runtime& runtime, const KernelSource& source) {
  return the_cache().has_binary(runtime, source) ||
         read_cached(source.name, disk_key(runtime.compiler(), runtime.properties().architecture, source));
}

void compile_kernels(const Runtime& runtime, std::span<const KernelSource> sources, unsigned threads,
                     const std::atomic<bool>* stopped) {
  std::vector<const KernelSource*> missing;
  for (const KernelSource& source : sources) {
    if (!the_cache().has_binary(runtime, source)) missing.push_back(&source);
  }
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < missing.size() && (stopped == nullptr || !*stopped); i = next++) {
      const Binary binary = the_cache().binary(runtime, *missing[i]);
      binary.wait();
      if (stopped != nullptr) the_cache().forget_failure(runtime, *missing[i], binary);
    }
  };
  std::vector<std::future<void>> others;
  // This policy lets the work stay on this thread when the process may start no more.
  for (std::size_t i = 1; i < std::min<std::size_t>(missing.size(), threads); ++i) {
    others.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
}

std::vector<const Kernel*> load_kernels(Runtime& runtime, std::span<const KernelSource> sources) {
  KernelCache& cache = the_cache();
  compile_kernels(runtime, sources);
  std::vector<const Kernel*> kernels;
  std::vector<std::size_t> missing;
  std::vector<Binary> binaries;
  for (const KernelSource& source : sources) {
    kernels.push_back(cache.find(runtime, source));
    if (kernels.back() != nullptr) continue;
    missing.push_back(kernels.size() - 1);
    binaries.push_back(cache.binary(runtime, source));
  }
  for (std::size_t i = 0; i < missing.size(); ++i) cache.forget_failure(runtime, sources[missing[i]], binaries[i]);
  for (std::size_t i = 0; i < missing.size(); ++i) {
    kernels[missing[i]] = cache.load(runtime, sources[missing[i]], binaries[i].get());
  }
  return kernels;
}

}  // namespace recurra::gpu
