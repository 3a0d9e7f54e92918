#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/gpu/cuda/declarations.hpp"
#include "backends/gpu/runtime.hpp"

namespace recurra::gpu::cuda {

// One device's cuBLASLt handle, and the products lately planned with it. The handle holds no stream and no memory of
// a call, so all threads share it.
class Products {
 public:
  // With the device current.
  std::shared_ptr<const Product> plan(const ProductShape& shape);

 private:
  using Generation = std::map<ProductShape, std::shared_ptr<const Product>>;

  std::mutex mutex_;
  Handle handle_ = nullptr;
  // Sequences of changing length bring new shapes without end. When `recent_` is full it replaces `older_`.
  Generation recent_;
  Generation older_;
};

}  // namespace recurra::gpu::cuda
