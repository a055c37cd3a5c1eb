#include "batch/linux_batches.hpp"

#include <unistd.h>

#include <map>
#include <stdexcept>

#include "batch/linux_fork_watch.hpp"
#include "batch/linux_producer.hpp"
#include "runtime/background.hpp"

namespace lowtide::batch {
namespace {

/// So many holds that wait are looked at with each new batch, and any more only by the
/// background thread.
constexpr std::size_t kFewWaiting = 64;

using Holds = std::map<std::pair<BatchFile*, std::uint32_t>, Hold>;

/// All that the child of a fork starts afresh. It never destroys its parent's.
struct Process {
  std::atomic<Producer*> producer = nullptr;
  std::map<std::uint64_t, std::unique_ptr<BatchFile>> received_from;
  Holds holds;
  /// Those that have been dropped, but that a child may still see or a receiver still wait for.
  Holds waiting;
  ForkWatch forks;
};

constinit Lock holds_lock{Rank::kDriver};
constinit Process* this_process GUARDED_BY(holds_lock) = nullptr;

Process& process() REQUIRES(holds_lock) {
  if (this_process == nullptr) this_process = new Process;
  return *this_process;
}

bool awaits_receiver(const Hold& hold) {
  return hold.forwarded && hold.file->slot(hold.slot).users.load().forwarded != 0;
}

void let_go_of_waiting(Process& own) REQUIRES(holds_lock) {
  std::map<std::pair<std::size_t, std::size_t>, bool> alive;
  std::erase_if(own.waiting, [&](const auto& entry) {
    const Hold& hold = entry.second;
    const auto [known, fresh] = alive.try_emplace({hold.forks.begin, hold.forks.size});
    if (fresh) known->second = own.forks.any_alive(hold.forks);
    if (known->second || awaits_receiver(hold)) return false;
    hold.file->remove_self(hold.slot);
    return true;
  });
}

void tidy_files(Process& own) REQUIRES(holds_lock) {
  std::erase_if(own.received_from, [&](const auto& entry) {
    BatchFile* file = entry.second.get();
    const auto has_any = [&](const Holds& holds) {
      const auto first = holds.lower_bound({file, 0});
      return first != holds.end() && first->first.first == file;
    };
    return !file->tidy(std::chrono::steady_clock::now()) && !has_any(own.holds) &&
           !has_any(own.waiting);
  });
}

// A new epoch's workers start just after the last one's have ended, so that memory goes first.
void before_fork() NO_LOCK_ANALYSIS {
  holds_lock.lock();
  if (this_process == nullptr) return;
  if (!this_process->holds.empty()) this_process->forks.before_fork();
  try {
    tidy_files(*this_process);
  } catch (const std::exception&) {
    return;  // The background thread tries again.
  }
}

void after_fork(bool in_child) NO_LOCK_ANALYSIS {
  if (in_child) this_process = nullptr;
  if (this_process != nullptr) this_process->forks.after_fork_in_parent();
  holds_lock.unlock();
}

const ForkHandler kWatchForks(Rank::kDriver, &before_fork, &after_fork);

/// The background thread's visit.
Duration attend() try {
  Producer* producer = nullptr;
  {
    const LockGuard guard(holds_lock);
    if (this_process == nullptr) return Duration::max();
    let_go_of_waiting(*this_process);
    tidy_files(*this_process);
    producer = this_process->producer;
    if (producer != nullptr) producer->file().remove_dead_members();
  }
  if (producer != nullptr) producer->take_back();
  return kCollectInterval;
} catch (const std::exception&) {
  return kCollectInterval;
}

void attend_in_background() {
  background::assign(background::Duty::kBatches, &attend);
  background::scheduler().start();
}

// Making a pool takes earlier locks. Threads that race each make one, and the first wins.
Producer& producer() {
  std::atomic<Producer*>* slot = nullptr;
  {
    const LockGuard guard(holds_lock);
    slot = &process().producer;
    if (process().waiting.size() <= kFewWaiting) let_go_of_waiting(process());
  }
  Producer* found = *slot;
  if (found != nullptr) return *found;
  auto made = std::make_unique<Producer>();
  attend_in_background();
  return slot->compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

[[noreturn]] void throw_gone(const Ticket& ticket) {
  throw std::runtime_error(
      concat("lowtide: a batch from process ", ticket.pid,
             " is gone: that process has ended, or its message was read twice"));
}

BatchFile& file_of(Process& own, const Ticket& ticket) REQUIRES(holds_lock) {
  if (const auto known = own.received_from.find(ticket.file); known != own.received_from.end()) {
    return *known->second;
  }
  tidy_files(own);  // A new worker often follows one that has just ended.
  std::unique_ptr<BatchFile> file = BatchFile::open(ticket.pid, ticket.descriptor, ticket.file);
  if (!file) throw_gone(ticket);
  return *(own.received_from[ticket.file] = std::move(file));
}

/// Adds a use to this process's hold on a live block, which it takes if it has none. `admit` may
/// change the block's users at the same time, or refuse.
template <typename Admit>
Hold* use(Process& own, BatchFile& file, std::uint32_t index, const Admit& admit)
    REQUIRES(holds_lock) {
  const Holds::key_type key{&file, index};
  const bool has_one = own.holds.contains(key) || own.waiting.contains(key);
  Slot& slot = file.slot(index);
  const auto join = [&](Users& users) {
    return users.any() && admit(users) && (has_one || file.add_self(users));
  };
  if (!slot.update(join)) return nullptr;
  if (has_one) {
    own.holds.insert(own.waiting.extract(key));
    Hold& hold = own.holds.at(key);
    ++hold.uses;
    return &hold;
  }
  try {
    std::shared_ptr<Mapping> mapping = file.map(slot);
    void* data = mapping->at(slot.block.begin);
    return &(own.holds[key] = {.file = &file,
                               .slot = index,
                               .data = data,
                               .size = slot.block.size,
                               .mapping = std::move(mapping),
                               .forks = {own.forks.next()}});
  } catch (...) {
    file.remove_self(index);
    throw;
  }
}

Ticket ticket_for(const Hold& hold) {
  return {.file = hold.file->header().id,
          .pid = ::getpid(),
          .descriptor = hold.file->descriptor().number(),
          .slot = hold.slot};
}

/// Its parent's hold may end before its ticket is received, so a child takes one of its own.
Ticket send_inherited(const Hold& inherited) {
  attend_in_background();
  Hold* hold = nullptr;
  {
    const LockGuard guard(holds_lock);
    Process& own = process();
    hold =
        use(own, file_of(own, ticket_for(inherited)), inherited.slot, [](Users&) { return true; });
  }
  if (hold == nullptr) throw_gone(ticket_for(inherited));
  const std::unique_ptr<Hold, void (*)(Hold*)> dropped(hold, [](Hold* done) { drop(*done); });
  return send(*hold);
}

}  // namespace

void prepare() { producer(); }

Hold& allocate(std::size_t size) {
  Producer& own = producer();
  Holds record = {{{}, {}}};  // Once there is a block, nothing may throw.
  auto node = record.extract(record.begin());
  const auto [slot, data] = own.allocate(size);
  const LockGuard guard(holds_lock);
  node.key() = {&own.file(), slot};
  node.mapped() = {.file = &own.file(),
                   .slot = slot,
                   .data = data,
                   .size = size,
                   .forks = {process().forks.next()}};
  return process().holds.insert(std::move(node)).position->second;
}

void note_wait(std::chrono::duration<double> waited) { producer().note_wait(waited); }

// NOLINTNEXTLINE(bugprone-exception-escape): a slot that is held is mapped already.
void drop(Hold& hold) noexcept {
  if (hold.stamp.inherited()) return;
  const LockGuard guard(holds_lock);
  if (--hold.uses > 0) return;
  Process& own = *this_process;
  hold.forks = Range::between(hold.forks.begin, own.forks.next());
  auto node = own.holds.extract({hold.file, hold.slot});
  if (own.forks.any_alive(hold.forks) || awaits_receiver(hold)) {
    own.waiting.insert(std::move(node));
  } else {
    hold.file->remove_self(hold.slot);
  }
}

Ticket send(Hold& hold) {
  if (hold.stamp.inherited()) return send_inherited(hold);
  const LockGuard guard(holds_lock);
  hold.forwarded = hold.mapping != nullptr;
  const std::optional<Users> users = hold.file->slot(hold.slot).update([&](Users& now) {
    if (hold.forwarded) {
      ++now.forwarded;
      return now.forwarded != 0;
    }
    ++now.sent;
    return now.sent != 0;
  });
  if (!users) throw InvalidArgument("lowtide: too many messages with one batch are waiting");
  Ticket ticket = ticket_for(hold);
  ticket.generation = users->generation;
  ticket.forwarded = hold.forwarded ? 1 : 0;
  return ticket;
}

Hold& receive(const Ticket& ticket) {
  attend_in_background();
  const auto redeem = [&](Users& users) {
    if (users.generation != ticket.generation) return false;
    return ticket.forwarded != 0 ? users.forwarded-- != 0 : users.sent-- != 0;
  };
  const LockGuard guard(holds_lock);
  Process& own = process();
  BatchFile& file = file_of(own, ticket);
  Hold* hold = use(own, file, ticket.slot, redeem);
  if (hold == nullptr) throw_gone(ticket);
  if (own.waiting.size() <= kFewWaiting) let_go_of_waiting(own);
  return *hold;
}

}  // namespace lowtide::batch
