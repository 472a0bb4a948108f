// The devices that a program sees, and how much memory it uses on each. Call these with the lock
// held.
#pragma once

#include "ascend/settings.h"

namespace upslope::acl {

// The environment's settings, read on first use.
const Settings& settings();
void read_settings_again();

// Refuses an id that is not visible.
const Board& board_of(int device_id);

size_t used_bytes(int device_id);

// Bytes that count against a device's memory limit until they are released, or the device is reset.
class Charge {
 public:
  Charge() = default;
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { release(); }

  // Refuses if the device has no room.
  void acquire(int device_id, size_t bytes);
  void release();

 private:
  int board_ = 0;
  size_t bytes_ = 0;
  uint64_t resets_ = 0;
};

// Sets the device's use to zero. Releasing an earlier Charge then has no effect.
void reset_memory_account(int device_id);

}  // namespace upslope::acl
