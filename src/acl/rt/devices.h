// The devices that a program sees, and their memory accounts. These need the lock.
#pragma once

#include "ascend/settings.h"

namespace upslope::acl {

// Read at the first use.
const Settings& settings();
void read_settings_again();

// Refuses an id that is not visible.
const Board& board_of(int device_id);

size_t used_bytes(int device_id);

// Counts against a device's memory until it is released, or the device is reset.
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

void forget_charges(int device_id);

}  // namespace upslope::acl
