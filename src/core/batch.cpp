#include "core/batch.hpp"

#include <algorithm>

#include "core/limits.hpp"

namespace recurra {

Batch Batch::dense(Index steps, Index batch) {
  checked_rows(steps, batch);
  return {BatchKind::dense, steps, batch};
}

Batch Batch::packed(std::span<const Index> batch_sizes, Index rows) {
  const Index steps = std::ssize(batch_sizes);
  check_range("the length of batch_sizes", steps, 1, kMaxRows);
  check_range("the number of packed rows", rows, 0, kMaxRows);

  Batch batch(BatchKind::packed, steps, batch_sizes[0]);
  batch.offsets_.resize(steps + 1);
  for (Index step = 0; step < steps; ++step) {
    const Index size = batch_sizes[step];
    if (size < 1 || size > rows) {
      fail(ErrorKind::invalid_argument, "batch_sizes[", step, "] is ", size,
           "; each must be at least 1 and at most the data's ", rows, " rows");
    }
    if (step > 0 && size > batch_sizes[step - 1]) {
      fail(ErrorKind::invalid_argument, "batch_sizes[", step, "] is ", size, ", after ", batch_sizes[step - 1],
           "; batch_sizes must not increase, so put the longest sequences first");
    }
    batch.offsets_[step + 1] = batch.offsets_[step] + size;
  }
  if (batch.rows() != rows) {
    fail(ErrorKind::invalid_argument, "batch_sizes sum to ", batch.rows(), ", but the data has ", rows, " rows");
  }

  // The sequences that a step has and the next one lacks end at that step.
  batch.lengths_.resize(batch.size_);
  for (Index step = 0; step < steps; ++step) {
    const Index continuing = step + 1 < steps ? batch_sizes[step + 1] : 0;
    std::fill(batch.lengths_.begin() + continuing, batch.lengths_.begin() + batch_sizes[step], step + 1);
  }
  return batch;
}

Batch Batch::padded(Index steps, std::span<const Index> lengths) {
  Batch batch(BatchKind::padded, steps, std::ssize(lengths));
  checked_rows(steps, batch.size_);
  for (Index sequence = 0; sequence < batch.size_; ++sequence) {
    if (lengths[sequence] < 0 || lengths[sequence] > steps) {
      fail(ErrorKind::invalid_argument, "lengths[", sequence, "] is ", lengths[sequence],
           "; each must be between 0 and the input's ", steps, " steps");
    }
  }
  batch.lengths_.assign(lengths.begin(), lengths.end());
  return batch;
}

Batch Batch::padded_on_device(Index steps, Index batch, const Index* lengths) {
  checked_rows(steps, batch);
  if (lengths == nullptr && batch > 0) {
    fail(ErrorKind::invalid_argument, "lengths is null; a padded batch of ", batch,
         " needs a length for each sequence");
  }
  Batch padded(BatchKind::padded, steps, batch);
  padded.device_lengths_ = lengths;
  return padded;
}

Problem with_batch(Problem problem, const Batch& batch) {
  problem.batch_kind = batch.kind();
  problem.steps = batch.steps();
  problem.batch = batch.size();
  problem.rows = batch.rows();
  return problem;
}

}  // namespace recurra
