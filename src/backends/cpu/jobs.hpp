#pragma once

#include <memory>

#include "backends/cpu/range.hpp"
#include "backends/cpu/split.hpp"
#include "backends/cpu/threads.hpp"

namespace recurra::cpu {

// One member's view of a job.
struct Job {
  int index;
  int direction;
  int slice, slices;
  int member, members;
  Barrier* barrier;

  // Waits for the other members.
  void meet() const {
    if (members > 1) {
      barrier->wait(members);
    }
  }

  // This member's part of `size` elements.
  [[nodiscard]] Range share(Index size, Index grain = 1) const { return Range{0, size}.part(member, members, grain); }
  // Its part of what all the slices of a direction have in common.
  [[nodiscard]] Range common_share(Index size, Index grain) const {
    return share(size, grain).part(slice, slices, grain);
  }
};

// Runs a split's jobs. Neither the jobs nor their results depend on how many threads are granted.
class Crews {
 public:
  Crews(Arena& arena, const Split& split, int threads)
      : split_(split),
        threads_(split.threads() > 1 ? threads : 1),
        barriers_(arena.take(split.crews * Index{sizeof(Barrier)})) {}

  // Every job finishes a phase before any starts the next.
  template <class... Phases>
  void run(void* scratch, const Phases&... phases) const {
    auto* barriers = static_cast<Barrier*>(advance(scratch, barriers_));
    std::uninitialized_default_construct_n(barriers, split_.crews);
    run_on_threads(threads_, [&](Thread thread) {
      int remaining = sizeof...(phases);
      ((run_phase(thread, barriers, phases), --remaining > 0 ? thread.wait_for_all() : void()), ...);
    });
  }

 private:
  template <class Phase>
  void run_phase(Thread thread, Barrier* barriers, const Phase& phase) const {
    const int crews = std::min(split_.crews, thread.count);
    const int members = std::min(split_.members, thread.count / crews);
    const int crew = thread.index / members;
    for (int job = crew; crew < crews && job < split_.jobs(); job += crews) {
      phase(Job{job, job / split_.slices, job % split_.slices, split_.slices, thread.index % members, members,
                barriers + crew});
    }
  }

  Split split_;
  int threads_;
  Index barriers_;
};

}  // namespace recurra::cpu
