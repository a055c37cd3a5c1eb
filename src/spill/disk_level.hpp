#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "spill/file.hpp"
#include "spill/level.hpp"

namespace lowtide::spill {

/// Below the host. It makes its file at the first write, in the folder that `folder` gives then.
class DiskLevel final : public Level {
 public:
  explicit DiskLevel(std::function<std::string()> folder) : folder_(std::move(folder)) {}

  [[nodiscard]] bool blocks() const override { return true; }
  std::unique_ptr<Copy> write(Range bytes, StreamHandle stream,
                              const std::atomic<bool>& cancelled) override;
  void trim() noexcept override;
  void reset_in_child() noexcept override;

 private:
  std::shared_ptr<File> file();

  const std::function<std::string()> folder_;
  std::mutex mutex_;
  std::shared_ptr<File> file_;
};

}  // namespace lowtide::spill
