// Compiled kernels on disk. It only ever saves time: whatever goes wrong with it reads as a miss.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace recurra::gpu {

// RECURRA_CACHE_DIR, else $XDG_CACHE_HOME/recurra, else ~/.cache/recurra. Empty if none of these is set.
std::filesystem::path cache_directory();

// `name` starts the file's name; `key` is everything that the binary depends on.
std::optional<std::vector<std::byte>> read_cached(std::string_view name, std::string_view key);
void write_cached(std::string_view name, std::string_view key, const std::vector<std::byte>& binary);

}  // namespace recurra::gpu
