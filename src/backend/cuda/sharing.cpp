#include "backend/cuda/sharing.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <random>
#include <thread>
#include <utility>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "lowtide/thread.hpp"

namespace lowtide::cuda {
namespace {

/// The exporter serves one importer at a time, so it does not wait long for any.
constexpr timeval kExporterTimeout{.tv_sec = 5};
/// An export may wait for a driver call that a busy device holds up.
constexpr timeval kImporterTimeout{.tv_sec = 600};

/// The answer to a ticket: one for a heap or a refusal, or one with a descriptor for each chunk.
struct Reply {
  std::array<char, 200> refusal{};
  Part part;
};

/// It needs none of Descriptor's care: a program that closed these would close the driver's too.
class ScopedDescriptor {
 public:
  explicit ScopedDescriptor(int number) : number_(number) {
    if (number >= 0) fcntl(number, F_SETFD, FD_CLOEXEC);
  }
  ~ScopedDescriptor() {
    if (number_ >= 0) close(number_);
  }

  ScopedDescriptor(const ScopedDescriptor&) = delete;
  ScopedDescriptor& operator=(const ScopedDescriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

std::atomic<int> listening_socket = -1;

// A child that kept the socket open would leave importers waiting after this process has ended.
const ForkHandler kCloseSocket([] {
  const ScopedDescriptor closed(listening_socket.exchange(-1));
});

template <typename Call>
auto retried(const char* what, const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw Error(concat(what, ": ", std::strerror(errno)));
  }
}

int new_socket() {
  return retried("cannot open a socket", [] { return socket(AF_UNIX, SOCK_SEQPACKET, 0); });
}

/// The name is abstract, so it leaves no file behind.
template <typename Call>
void at_name(std::uint64_t name, const char* what, int socket, const Call& call) {
  sockaddr_un address{.sun_family = AF_UNIX};
  concat("lowtide-cuda-", name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  retried(what,
          [&] { return call(socket, reinterpret_cast<sockaddr*>(&address), sizeof address); });
}

void set_timeout(int socket, timeval timeout) {
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket, SOL_SOCKET, option, &timeout, sizeof timeout);
  }
}

/// One message, and room for a descriptor.
struct Envelope {
  template <typename Message>
  explicit Envelope(Message& message) : body{&message, sizeof message} {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_SPACE(sizeof(int));
  }

  iovec body;
  alignas(cmsghdr) std::array<char, 64> control{};
  msghdr header{};
};

template <typename Message>
void send_message(int socket, Message message, int descriptor = -1) {
  Envelope envelope(message);
  if (descriptor < 0) {
    envelope.header.msg_controllen = 0;
  } else {
    auto* rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  }
  retried("the other process does not listen",
          [&] { return sendmsg(socket, &envelope.header, MSG_NOSIGNAL); });
}

/// Returns the descriptor that came with the message, or -1.
template <typename Message>
int receive_message(int socket, Message& message) {
  Envelope envelope(message);
  const auto size = retried("the other process does not answer",
                            [&] { return recvmsg(socket, &envelope.header, 0); });
  int number = -1;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header); rights != nullptr) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  ScopedDescriptor descriptor(number);
  if (std::cmp_not_equal(size, sizeof message)) throw Error("the other process hung up");
  return descriptor.release();
}

void send_export(int connection, const Export& exported) {
  Part part{.block = exported.block};
  if (exported.heap != 0) {
    const RelaxedCaptureGuard in_context(exported.context);
    const Driver& api = exported.context.api();
    part.memory.begin = exported.heap;
    api.check(api.cuIpcGetMemHandle(&part.heap, exported.heap), "cuIpcGetMemHandle");
    send_message(connection, Reply{.part = part});
  }
  for (const Range chunk : exported.chunks) {
    part.memory = chunk;
    part.span = {exported.chunks.front().begin,
                 exported.chunks.back().end() - exported.chunks.front().begin};
    part.reservation_size = exported.pages->page_traits().reservation;
    const auto [number, serial] = exported.pages->export_chunk(chunk.begin);
    const ScopedDescriptor descriptor(number);
    part.serial = serial;
    send_message(connection, Reply{.part = part}, descriptor.get());
  }
}

}  // namespace

const Exporter& Exporter::start(std::function<Export(Address)> find) {
  std::unique_ptr<Exporter> exporter(new Exporter);
  std::random_device source;
  const auto random = [&] { return std::uniform_int_distribution<std::uint64_t>()(source); };
  exporter->find_ = std::move(find);
  exporter->own_ = {random(), {random(), random()}};

  ScopedDescriptor listener(new_socket());
  at_name(exporter->own_.socket, "cannot name a socket", listener.get(), ::bind);
  retried("cannot listen on a socket", [&] { return listen(listener.get(), SOMAXCONN); });
  std::thread(&Exporter::serve_forever, exporter.get(), listener.get()).detach();
  listening_socket = listener.release();
  return *exporter.release();
}

void Exporter::serve_forever(int listener) const {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  trim_stack();
  for (;;) {
    const ScopedDescriptor connection(accept(listener, nullptr, nullptr));
    try {
      if (connection.get() >= 0) serve(connection.get());
    } catch (const std::exception&) {
      continue;  // The importer has gone, or was none.
    }
    // The process may be out of descriptors for a while.
    if (connection.get() < 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void Exporter::serve(int connection) const {
  set_timeout(connection, kExporterTimeout);
  Ticket ticket{};
  const ScopedDescriptor unwanted(receive_message(connection, ticket));
  try {
    if (ticket.secret != own_.secret) throw Error("the ticket is damaged");
    send_export(connection, find_(ticket.block));
  } catch (const std::exception& error) {
    Reply reply;
    std::snprintf(reply.refusal.data(), reply.refusal.size(), "%s", error.what());
    send_message(connection, reply);
  }
}

void redeem(const Ticket& ticket, const std::function<void(const Part&, int)>& take) {
  const ScopedDescriptor exporter(new_socket());
  set_timeout(exporter.get(), kImporterTimeout);
  at_name(ticket.socket,
          "the process that shared this memory has ended, or is in another container",
          exporter.get(), ::connect);
  send_message(exporter.get(), ticket);

  Reply reply;
  do {
    const ScopedDescriptor chunk(receive_message(exporter.get(), reply));
    reply.refusal.back() = 0;
    if (reply.refusal.front() != 0) {
      throw Error(concat("the process that shared this memory says: ", reply.refusal.data()));
    }
    if (!reply.part.is_heap() && chunk.get() < 0) {
      throw Error("this process has too many open files to import memory");
    }
    take(reply.part, chunk.get());
  } while (reply.part.memory.end() < reply.part.span.end());
}

}  // namespace lowtide::cuda
