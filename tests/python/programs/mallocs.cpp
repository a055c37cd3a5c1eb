// A program that knows nothing of lowtide, except to ask whose a block is. Its argument names a
// case.
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <new>
#include <random>
#include <source_location>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

extern "C" char* early_block;
extern "C" char* block_for_fork_handlers;
extern "C" pthread_mutex_t library_mutex;

// NOLINTBEGIN(bugprone-suspicious-realloc-usage): a failure ends the program.
namespace {

using std::size_t;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

void check(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "failed at line %u\n", where.line());
  std::_Exit(1);
}

bool in_pool(const void* block) {
  void* library = dlopen("liblowtide.so.0", RTLD_NOW | RTLD_NOLOAD);
  const auto shared_pool =
      reinterpret_cast<int (*)(const char*, void**)>(dlsym(library, "lowtide_shared_pool"));
  const auto block_size =
      reinterpret_cast<int (*)(void*, const void*, size_t*)>(dlsym(library, "lowtide_block_size"));
  void* pool = nullptr;
  size_t size = 0;
  return shared_pool("cpu", &pool) == 0 && block_size(pool, block, &size) == 0;
}

bool holds(const void* block, size_t size, char value) {
  const auto* bytes = static_cast<const char*>(block);
  return size == 0 || (bytes[0] == value && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

void* filled(size_t size, char value = 1) {
  void* block = std::malloc(size);
  check(block != nullptr);
  return std::memset(block, value, size);
}

bool aligned(const void* block, size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(block) % alignment == 0;
}

size_t resident() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<size_t>(getpagesize());
}

long count_of(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

template <typename Work>
void in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    std::_Exit(0);
  }
  int status = 1;
  check(waitpid(child, &status, 0) == child && status == 0);
}

void c_functions() {
  std::free(filled(2 * kMiB));
  for (const size_t size : {size_t{100}, 64 * kKiB - 1, 64 * kKiB, kMiB + 1, 9 * kMiB}) {
    const auto use = [&](void* block, size_t alignment) {
      check(block != nullptr && aligned(block, alignment) && malloc_usable_size(block) >= size);
      check(in_pool(block) == (size >= 64 * kKiB));
      std::memset(block, 7, malloc_usable_size(block));
      errno = EDOM;
      std::free(block);
      check(errno == EDOM);
    };
    use(std::malloc(size), 16);
    void* zeroed = std::calloc(size, 1);
    check(holds(zeroed, size, 0));
    use(zeroed, 16);
    use(valloc(size), 4096);
    use(reallocarray(nullptr, 1, size), 16);
    for (const size_t alignment : {size_t{8}, size_t{64}, size_t{4096}, 2 * kMiB}) {
      use(memalign(alignment, size), alignment);
      if (size % alignment == 0) use(std::aligned_alloc(alignment, size), alignment);
      void* block = nullptr;
      check(posix_memalign(&block, alignment, size) == 0);
      use(block, alignment);
    }
  }
  void* block = nullptr;
  check(posix_memalign(&block, 16 * kMiB, kMiB) == 0 && aligned(block, 16 * kMiB));
  std::free(block);
  for (const size_t bad : {0UL, 4UL, 48UL}) check(posix_memalign(&block, bad, kMiB) == EINVAL);
  const volatile size_t huge = SIZE_MAX / 2;
  check(std::calloc(huge, 4) == nullptr && reallocarray(nullptr, huge, 4) == nullptr);
  check(std::malloc(huge) == nullptr && errno == ENOMEM);
}

void operators() {
  const std::align_val_t page{4096};
  std::free(filled(2 * kMiB));
  for (const size_t size : {size_t{100}, kMiB}) {
    const auto own = [&](void* block, size_t alignment = 16) {
      check(in_pool(block) == (size == kMiB) && aligned(block, alignment));
      return block;
    };
    operator delete(own(operator new(size)));
    operator delete(own(operator new(size)), size);
    operator delete[](own(operator new[](size)), size);
    operator delete(own(operator new(size, std::nothrow)), std::nothrow);
    operator delete[](own(operator new[](size, std::nothrow)));
    operator delete(own(operator new(size, page), 4096), size, page);
    operator delete[](own(operator new[](size, page, std::nothrow), 4096), page);
  }
}

void reallocs() {
  std::free(filled(2 * kMiB));
  size_t size = 10;
  void* block = filled(size);
  for (const size_t next : {100 * kKiB, 20 * kMiB, 30 * kMiB, 70 * kKiB, size_t{50}, kMiB}) {
    void* neighbour = filled(2 * kMiB, 2);
    block = std::realloc(block, next);
    check(holds(block, std::min(size, next), 1) && in_pool(block) == (next >= 64 * kKiB));
    std::memset(block, 1, size = next);
    check(holds(neighbour, 2 * kMiB, 2));
  }
  check(std::realloc(block, 0) == nullptr);
  check(holds(early_block = static_cast<char*>(std::realloc(early_block, 2 * kMiB)), kMiB, 9));
  check(in_pool(early_block));
}

/// Under a limit of 64 MiB.
void refusals() {
  void* block = filled(40 * kMiB);
  check(std::malloc(30 * kMiB) == nullptr && errno == ENOMEM);
  check(std::calloc(30, kMiB) == nullptr);
  void* result = block;
  check(posix_memalign(&result, 4096, 30 * kMiB) == ENOMEM && result == block);
  check(std::realloc(block, 70 * kMiB) == nullptr && holds(block, 40 * kMiB, 1));
  check(operator new[](30 * kMiB, std::nothrow) == nullptr);
  try {
    operator delete(operator new(30 * kMiB));
    check(false);
  } catch (const std::bad_alloc&) {
    static void* spare = std::realloc(block, 60 * kMiB);
    check(holds(spare, 40 * kMiB, 1));
    std::set_new_handler([] { std::free(std::exchange(spare, nullptr)); });
    check(in_pool(operator new(30 * kMiB)) && spare == nullptr);
  }
}

void churn(unsigned seed, int steps) {
  struct Block {
    void* start = nullptr;
    size_t size = 0;
    char value = 0;
  };
  std::mt19937 dice(seed);
  std::vector<Block> blocks(12);
  for (int step = 0; step < steps; ++step) {
    auto& [start, size, value] = blocks[dice() % blocks.size()];
    const size_t next = 1 + dice() % (size_t{4096} << dice() % (step % 16 == 0 ? 13 : 8));
    if (dice() % 2 == 0) {
      start = std::realloc(start, next);
      check(holds(start, std::min(size, next), value));
    } else {
      check(holds(start, size, value));
      std::free(start);
      check(holds(start = std::calloc(1, next), next, 0));
    }
    std::memset(start, value = static_cast<char>(dice()), size = next);
  }
  for (const Block& block : blocks) std::free(block.start);
}

/// They allocate while they fork, hold the loader's locks, and are cancelled.
void threads() {
  std::vector<std::jthread> all;
  all.reserve(4);
  for (unsigned seed = 0; seed < 2; ++seed) all.emplace_back(churn, seed, 4000);
  all.emplace_back([] {
    for (unsigned seed = 0; seed < 20; ++seed) in_child([&] { churn(seed, 40); });
  });
  all.emplace_back([] {
    for (int i = 0; i < 300; ++i) {
      dl_iterate_phdr(
          [](dl_phdr_info*, size_t, void*) {
            churn(1, 2);
            return 1;
          },
          nullptr);
      if (void* library = dlopen("libresolv.so.2", RTLD_NOW)) dlclose(library);
    }
  });
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
  pthread_attr_setstacksize(&small_stack, std::max<size_t>(32 * kKiB, PTHREAD_STACK_MIN));
  const auto cancelled = [](void*) -> void* {
    pthread_cancel(pthread_self());
    std::free(filled(200 * kMiB));
    return nullptr;
  };
  pthread_t thread{};
  void* result = &thread;
  check(pthread_create(&thread, &small_stack, cancelled, nullptr) == 0);
  check(pthread_join(thread, &result) == 0 && result == nullptr);
}

void fork_handlers() {
  block_for_fork_handlers = static_cast<char*>(filled(4 * kMiB));
  const void* first = block_for_fork_handlers;
  check(in_pool(first));
  const auto verify = [&] {
    check(holds(block_for_fork_handlers, 4 * kMiB, 1));
    std::free(filled(100 * kKiB));
    check(!in_pool(first));
  };
  in_child(verify);
  verify();
}

/// Other threads hold locks that a fork needs, or that its child might, while they allocate.
void forks_against_locks() {
  std::FILE* file = std::tmpfile();
  for (size_t i = 0; i < 300 * kKiB; ++i) std::fputc('x', file);
  const auto repeat = [](auto work) {
    return std::jthread([work](const std::stop_token& token) {
      for (; !token.stop_requested(); usleep(50)) work();
    });
  };
  const std::jthread locker = repeat([] {
    pthread_mutex_lock(&library_mutex);
    std::free(std::realloc(filled(kMiB), 2 * kMiB));
    pthread_mutex_unlock(&library_mutex);
  });
  const std::jthread reader = repeat([file] {
    char* line = nullptr;
    size_t size = 0;
    check(std::fseek(file, 0, SEEK_SET) == 0);
    check(getline(&line, &size, file) == 300 * kKiB);
    std::free(line);
  });
  const std::jthread flusher = repeat([] { std::fflush(nullptr); });
  const std::jthread registrar = repeat([] {
    for (int i = 0; i < 50; ++i) std::atexit([] {});
  });
  for (int i = 0; i < 300; ++i) in_child([] { std::free(filled(4 * kMiB)); });
}

/// Under a budget of 64 MiB.
void clears_its_environment() {
  clearenv();
  check(std::malloc(200 * kMiB) == nullptr);
}

/// Under the same budget.
void resizes_a_sparse_block() {
  void* table = std::calloc(1024, kMiB);
  const void* neighbour = filled(2 * kMiB);
  for (const size_t size : {1030 * kMiB, 1020 * kMiB}) {
    check(std::realloc(table, 2048 * kMiB) == nullptr);
    check(in_pool(table = std::realloc(table, size)));
    std::free(filled(20 * kMiB));
  }
  check(holds(neighbour, 2 * kMiB, 1));
}

/// While it is traced.
void reuses_descriptors() {
  std::free(filled(2 * kMiB));
  closefrom(3);
  const std::array files = {std::tmpfile(), std::tmpfile(), std::tmpfile(), std::tmpfile()};
  for (size_t i = 0; i < 20'000; ++i) std::free(std::malloc(kMiB + i));
  for (std::FILE* file : files) check(lseek(fileno(file), 0, SEEK_END) == 0);
}

void limits_file_sizes() {
  const rlimit none{0, 0};
  check(setrlimit(RLIMIT_FSIZE, &none) == 0 && in_pool(filled(4 * kMiB)));
}

void calls_jemalloc() {
  const auto find = []<typename Function>(Function* /*type*/, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  };
  const auto sallocx = find(static_cast<size_t (*)(void*, int)>(nullptr), "sallocx");
  const auto rallocx = find(static_cast<void* (*)(void*, size_t, int)>(nullptr), "rallocx");
  const auto sdallocx = find(static_cast<void (*)(void*, size_t, int)>(nullptr), "sdallocx");
  for (const size_t size : {2 * kMiB, size_t{128}}) {
    void* block = filled(size);
    check(sallocx(block, 0) == size);
    sdallocx(block, size, 0);
    check(!in_pool(block) && holds(rallocx(filled(size), 2 * size, 0), size, 1));
  }
}

void* const before_main = std::getenv("BEFORE_MAIN") != nullptr ? filled(4 * kMiB) : nullptr;

[[gnu::destructor]] void after_main() {
  if (before_main == nullptr) return;
  std::free(before_main);
  churn(0, 100);
}

void outside_main() { check(in_pool(before_main)); }

void main_thread_ends_first() {
  std::thread([] { churn(0, 100); }).detach();
  std::puts("done");
  pthread_exit(nullptr);
}

/// With idle release after a fraction of a second.
void idles() {
  const auto leave_cache = [] {
    const size_t before = resident();
    std::free(filled(100 * kMiB));
    while (resident() > before + 10 * kMiB) usleep(10'000);
  };
  leave_cache();
  in_child(leave_cache);
}

void trims() {
  const size_t before = resident();
  std::free(filled(100 * kMiB));
  check(malloc_trim(0) == 1 && resident() < before + 10 * kMiB);
}

void stays_small() {
  const long descriptors = count_of("/proc/self/fd");
  std::free(filled(128 * kKiB));
  check(count_of("/proc/self/task") == 1 && count_of("/proc/self/fd") == descriptors);
}

void limits_addresses() {
  const void* block = filled(8 * kMiB);
  const rlimit limit{1024 * kMiB, 1024 * kMiB};
  check(setrlimit(RLIMIT_AS, &limit) == 0);
  check(mmap(nullptr, 400 * kMiB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  check(in_pool(block) && in_pool(filled(100 * kMiB)));
}

void frees_past_the_preload() {
  const auto free_with = [](const char* library, int flags, const char* name) {
    void* block = filled(4 * kMiB);
    check(in_pool(block));
    reinterpret_cast<void (*)(void*)>(dlsym(dlopen(library, RTLD_NOW | flags), name))(block);
    check(!in_pool(block));
  };
  free_with("libc.so.6", 0, "free");
  free_with("libdeep.so", RTLD_DEEPBIND, "free_in_library");
}

void grows_with_a_child() {
  const void* block = filled(48 * kMiB);
  in_child([] {
    filled(16 * kMiB);
    std::exit(0);
  });
  check(holds(block, 48 * kMiB, 1));
}

}  // namespace
// NOLINTEND(bugprone-suspicious-realloc-usage)

int main(int /*count*/, char** words) {
  const std::map<std::string_view, void (*)()> cases = {
      {"c_functions", c_functions},
      {"operators", operators},
      {"reallocs", reallocs},
      {"refusals", refusals},
      {"threads", threads},
      {"fork_handlers", fork_handlers},
      {"forks_against_locks", forks_against_locks},
      {"clears_its_environment", clears_its_environment},
      {"resizes_a_sparse_block", resizes_a_sparse_block},
      {"reuses_descriptors", reuses_descriptors},
      {"limits_file_sizes", limits_file_sizes},
      {"calls_jemalloc", calls_jemalloc},
      {"outside_main", outside_main},
      {"main_thread_ends_first", main_thread_ends_first},
      {"idles", idles},
      {"trims", trims},
      {"stays_small", stays_small},
      {"limits_addresses", limits_addresses},
      {"frees_past_the_preload", frees_past_the_preload},
      {"grows_with_a_child", grows_with_a_child},
  };
  cases.at(words[1])();
  std::puts("done");
}
