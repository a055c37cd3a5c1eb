#include "job/board.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

#include "base/check.hpp"
#include "base/log.hpp"

namespace lowtide::job {
namespace {

constexpr int kOpenFlags = O_RDWR | O_NOFOLLOW;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;

/// Removing a stale board takes microseconds, so a joiner that meets that tries again.
constexpr int kJoinAttempts = 100;
constexpr const char* kBusy = "another process keeps it locked";

std::string name_prefix() { return concat("lowtide-", ::geteuid(), '-'); }
std::string error_text(int error) { return std::generic_category().message(error); }

/// A `size` of 0 reaches to the end.
struct flock byte_range(int type, std::size_t first, std::size_t size) {
  struct flock range{};
  range.l_type = static_cast<decltype(range.l_type)>(type);
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(first);
  range.l_len = static_cast<off_t>(size);
  return range;
}

bool set_lock(int file, int type, std::size_t first, std::size_t size) {
  struct flock range = byte_range(type, first, size);
  return ::fcntl(file, F_SETLK, &range) == 0;
}

bool is_private(const struct stat& file) {
  return S_ISREG(file.st_mode) && file.st_uid == ::geteuid() && (file.st_mode & 077) == 0;
}

/// Only a process that locks the whole file removes it, and nobody can join meanwhile.
bool remove_unless_used(int file, const std::string& path) {
  struct stat status{};
  return set_lock(file, F_WRLCK, 0, 0) && ::fstat(file, &status) == 0 &&
         status.st_uid == ::geteuid() && status.st_nlink > 0 && ::unlink(path.c_str()) == 0;
}

void remove_if_stale(const std::string& path) {
  if (const Descriptor file = Descriptor::open(path.c_str(), kOpenFlags)) {
    remove_unless_used(file.number(), path);
  }
}

Table* map_private_table() {
  void* table = ::mmap(nullptr, sizeof(Table), kReadWrite, kPrivate, -1, 0);
  if (table == MAP_FAILED) throw std::bad_alloc();
  return static_cast<Table*>(table);
}

}  // namespace

bool Member::responsive(Time now) const {
  const auto age = std::chrono::nanoseconds(difference(to_word(now), row->heartbeat));
  return age < kStoppedAfter && age > -kStoppedAfter;
}

Board::Board(std::string path, std::size_t kept_rows, bool quiet)
    : path_(std::move(path)),
      kept_rows_(kept_rows),
      quiet_(quiet),
      table_(map_private_table()),
      gave_up_(path_.empty()) {}

Board::~Board() {
  if (!visiting_) leave();
  ::munmap(table_, sizeof(Table));
}

void Board::enter() {
  const Damage damage = alone() ? Damage::kNone : check();
  if (joined_ && damage == Damage::kNone) return;
  if (gave_up_ || (joined_ && damage == Damage::kGarbled)) {
    go_alone(gave_up_ ? "" : "it has been damaged");
    return;
  }

  // If the file was removed, all of its members meet again in a new one.
  std::string problem = open_and_join();
  for (int attempt = 1; problem == kBusy && attempt < kJoinAttempts; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(attempt / 10));
    problem = open_and_join();
  }
  if (!problem.empty()) go_alone(problem);
}

void Board::announce() {
  if (gave_up_ || !alone()) return;
  announced_ = static_cast<bool>(Descriptor::open(path_.c_str(), kOpenFlags | O_CREAT, 0600));
}

bool Board::visit() {
  visiting_ = true;
  own_ = kMaxRows;
  file_ = Descriptor::open(path_.c_str(), kOpenFlags);
  struct stat status{};
  if (::fstat(file_.number(), &status) != 0 || !is_private(status)) return false;
  return status.st_size == sizeof(Table) && status.st_blocks > 0 && map_shared() &&
         check() == Damage::kNone;
}

// A file that has been cut short would fault when it was touched, so its size comes first.
Board::Damage Board::check() const {
  struct stat status{};
  if (::fstat(file_.number(), &status) != 0 || FileId(status.st_dev, status.st_ino) != file_.id()) {
    return Damage::kClosed;
  }
  if (status.st_size != sizeof(Table) || header().magic != kMagic) return Damage::kGarbled;
  if (joined_ && (header().row_states[own_] % 2 == 0 || own_ >= rows_used())) {
    return Damage::kGarbled;
  }
  return status.st_nlink == 0 ? Damage::kRemoved : Damage::kNone;
}

// Closing a file drops all of the process's locks on it, so the old descriptor goes first.
std::string Board::open_and_join() {
  file_ = {};
  joined_ = false;
  file_ = Descriptor::open(path_.c_str(), kOpenFlags | O_CREAT, 0600);
  if (!file_) return errno == EBADF ? kBusy : error_text(errno);
  const std::string problem = join();
  return file_.is_open() ? problem : kBusy;
}

std::string Board::join() {
  if (std::string problem = map_file(); !problem.empty()) {
    const bool empty = ::lseek(file_.number(), 0, SEEK_END) == 0;
    return remove_unless_used(file_.number(), path_) && !empty ? kBusy : problem;
  }
  if (std::string problem = take_row(); !problem.empty()) return problem;
  return check() == Damage::kNone ? "" : kBusy;
}

// Any number of processes may do this at once to a new file.
std::string Board::map_file() {
  struct stat status{};
  if (::fstat(file_.number(), &status) != 0) return error_text(errno);
  if (!is_private(status)) return "it is open to other users";

  constexpr const char* kForeign = "it is damaged, or from another version of lowtide";
  constexpr std::size_t kLeast = offsetof(Table, rows) + sizeof(Row);
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size != 0 && size != kLeast && size != sizeof(Table)) return kForeign;
  if (size != sizeof(Table) && !file_may_grow_to(sizeof(Table))) {
    return "ulimit -f allows no file of its size";
  }
  if (const int error = preallocate(file_.number(), 0, kLeast); error != 0)
    return error_text(error);
  if (size != sizeof(Table) && ::ftruncate(file_.number(), sizeof(Table)) != 0)
    return error_text(errno);
  if (!map_shared()) return error_text(errno);
  std::uint64_t magic = 0;
  return header().magic.compare_exchange_strong(magic, kMagic) || magic == kMagic ? "" : kForeign;
}

bool Board::map_shared() {
  return ::mmap(table_, sizeof(Table), kReadWrite, MAP_SHARED | MAP_FIXED, file_.number(), 0) !=
         MAP_FAILED;
}

std::string Board::take_row() {
  // This lock keeps the file from being removed.
  if (!set_lock(file_.number(), F_RDLCK, kMaxRows, 1)) return kBusy;
  for (const bool keep : {true, false}) {
    for (std::size_t index = 0; index < kMaxRows; ++index) {
      const auto kept = [&] {
        return keep && index < kept_rows_ && header().row_states[index] != 0;
      };
      if (kept() || !set_lock(file_.number(), F_WRLCK, index, 1)) continue;
      const std::size_t offset = offsetof(Table, rows) + index * sizeof(Row);
      if (const int error = preallocate(file_.number(), offset, sizeof(Row)); error != 0) {
        return error_text(error);
      }
      if (header().row_states[index] != 0) ++header().recycled_rows;
      fill_row(index);
      return "";
    }
  }
  return concat("all of its ", kMaxRows, " rows are taken");
}

void Board::fill_row(std::size_t index) {
  Row& own = row(index);
  for (Seat& seat : own.seats) seat.memory = 0;
  own.heartbeat = 0;
  own.inspection.status.clear();
  own.inspection.lease = 0;
  own.identity.store(own_identity());
  // It must differ from the last owner's state, which a reader may be about to mark as ended.
  std::atomic<std::uint32_t>& state = header().row_states[index];
  state = (state + 2) | 1;
  for (std::uint64_t used = header().rows_used; used <= index;) {
    if (header().rows_used.compare_exchange_weak(used, index + 1)) break;
  }
  own_ = index;
  joined_ = true;
  ++generation_;
}

void Board::go_alone(const std::string& reason) {
  file_ = {};
  if (::mmap(table_, sizeof(Table), kReadWrite, kPrivate | MAP_FIXED, -1, 0) == MAP_FAILED) {
    fatal("cannot replace a board with private memory");
  }
  gave_up_ = true;
  joined_ = false;
  fill_row(0);
  static std::atomic<bool> said = false;
  if (reason.empty() || quiet_ || said.exchange(true)) return;
  say("warning: process ", ::getpid(), " works alone, as it cannot use the board ", path_, ": ",
      reason, ". It keeps to its bounds, but cannot share cache or take turns with others.");
}

std::size_t Board::rows_used() const { return std::min<std::size_t>(header().rows_used, kMaxRows); }

std::vector<Member> Board::members() const {
  std::vector<Member> alive;
  for (std::size_t index = 0; index < rows_used(); ++index) {
    if (const std::optional<Member> member = member_at(index)) alive.push_back(*member);
  }
  return alive;
}

std::optional<Member> Board::owner_of(const Seat& seat) const {
  return member_at((to_address(&seat) - to_address(&row(0))) / sizeof(Row));
}

std::optional<Member> Board::member_at(std::size_t index) const {
  if (index == own_) return Member{&row(index), ::getpid()};
  std::uint32_t state = header().row_states[index];
  struct flock holder = byte_range(F_WRLCK, index, 1);
  if (state % 2 == 0 || ::fcntl(file_.number(), F_GETLK, &holder) != 0) return std::nullopt;
  if (holder.l_type != F_UNLCK) return Member{&row(index), std::max(holder.l_pid, 0)};
  if (file_.is_open()) header().row_states[index].compare_exchange_strong(state, state + 1);
  return std::nullopt;
}

void Board::leave() noexcept {
  gave_up_ = true;
  if (!alone() && check() != Damage::kClosed) remove_unless_used(file_.number(), path_);
  if (alone() && announced_) remove_if_stale(path_);
}

std::string board_path(std::string_view name) {
  return concat(board_folder(), '/', name_prefix(), name);
}

bool is_private_file(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && is_private(status);
}

std::vector<std::string> board_paths(const std::string& folder) {
  const std::string prefix = name_prefix();
  std::vector<std::string> paths;
  for (const FolderEntry& entry : list_folder(folder).value_or(std::vector<FolderEntry>())) {
    if (entry.name.starts_with(prefix)) paths.push_back(concat(folder, '/', entry.name));
  }
  return paths;
}

void remove_stale_boards(const std::string& folder,
                         const std::function<bool(const std::string&)>& spare) noexcept try {
  for (const std::string& path : board_paths(folder)) {
    if (!spare(path)) remove_if_stale(path);
  }
} catch (const std::exception&) {
  return;  // The next process tries again.
}

Identity own_identity() {
  Identity identity;
  try {
    identity.id = own_process_id();
    identity.command = Command(short_command(static_cast<int>(identity.id.pid)));
  } catch (const std::exception&) {
    identity.id.pid = ::getpid();  // Out of descriptors. The claims matter more than the name.
  }
  if (const char* rank = std::getenv("RANK")) {
    std::from_chars(rank, rank + std::string_view(rank).size(), identity.rank);
  }
  return identity;
}

std::string short_command(int pid) {
  std::istringstream words(read_command(pid));
  std::string command;
  int paths = 0;
  for (std::string word; std::getline(words, word, '\0');) {
    if (word.starts_with('/') && ++paths <= 2) word.erase(0, word.rfind('/') + 1);
    if (!word.empty()) command += command.empty() ? word : ' ' + word;
  }
  return command;
}

}  // namespace lowtide::job
