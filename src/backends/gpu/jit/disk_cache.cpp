#include "backends/gpu/jit/disk_cache.hpp"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>
#include <span>

#include "core/error.hpp"

namespace recurra::gpu {
namespace {

namespace fs = std::filesystem;

// Far above any kernel, so that a stray file is not read into memory.
constexpr std::uintmax_t kLargestFile = std::uintmax_t{1} << 28;

// FNV-1a. A file holds the hash of its key and binary, then the binary.
std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t state = 0xcbf29ce484222325) {
  for (const std::byte byte : bytes) state = (state ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3;
  return state;
}

std::uint64_t hash(std::string_view key) { return hash(std::as_bytes(std::span(key))); }

std::string file_name(std::string_view name, std::uint64_t key_hash) {
  return text(name, '-', std::to_string(key_hash), ".bin");
}

fs::path from_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? fs::path() : fs::path(value);
}

}  // namespace

fs::path cache_directory() {
  if (fs::path chosen = from_environment("RECURRA_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = from_environment("XDG_CACHE_HOME"); !caches.empty()) return caches / "recurra";
  if (const fs::path home = from_environment("HOME"); !home.empty()) return home / ".cache" / "recurra";
  return {};
}

std::optional<std::vector<std::byte>> read_cached(std::string_view name, std::string_view key) {
  const fs::path directory = cache_directory();
  if (directory.empty()) return std::nullopt;
  const std::uint64_t key_hash = hash(key);
  const fs::path path = directory / file_name(name, key_hash);

  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  std::uint64_t checksum = 0;
  if (error || size <= sizeof checksum || size > kLargestFile) return std::nullopt;

  std::vector<std::byte> binary(size - sizeof checksum);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&checksum), sizeof checksum);
  file.read(reinterpret_cast<char*>(binary.data()), std::ssize(binary));
  if (!file || checksum != hash(binary, key_hash)) return std::nullopt;
  return binary;
}

void write_cached(std::string_view name, std::string_view key, const std::vector<std::byte>& binary) {
  const fs::path directory = cache_directory();
  if (directory.empty()) return;
  const std::uint64_t key_hash = hash(key);
  const std::uint64_t checksum = hash(binary, key_hash);
  const fs::path path = directory / file_name(name, key_hash);

  // Processes on several machines may share the directory, so the process's number alone is not unique.
  fs::path draft = path;
  draft += text('.', getpid(), '.', std::random_device()());

  std::error_code error;
  fs::create_directories(directory, error);
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  file.write(reinterpret_cast<const char*>(binary.data()), std::ssize(binary));
  file.close();
  if (file) fs::rename(draft, path, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace recurra::gpu
