#include "acl/rt/devices.h"

#include <map>

#include "acl/support/call.h"
#include "ascend/usage.h"
#include "core/text.h"

namespace upslope::acl {
namespace {

struct Account {
  size_t used = 0;
  uint64_t resets = 0;
};

Account& account_of(int board) { return state<std::map<int, Account>>()[board]; }

}  // namespace

const Settings& settings() {
  auto& current = state<std::optional<Settings>>();
  if (!current) current = with_code(ACL_ERROR_INVALID_PARAM, read_settings);
  return *current;
}

void read_settings_again() {
  state<std::optional<Settings>>().reset();
  settings();
}

const Board& board_of(int device_id) {
  const std::vector<Board>& visible = settings().visible;
  if (device_id >= 0 && device_id < std::ssize(visible)) return visible[device_id];
  refuse(ACL_ERROR_RT_INVALID_DEVICEID, "there is no device {}, since the count is {}; {}",
         device_id, visible.size(),
         visible.size() < settings().boards.size() ? "ASCEND_RT_VISIBLE_DEVICES hides some"
                                                   : "UPSLOPE_ACL_DEVICES=cpu,cpu would give two");
}

size_t used_bytes(int device_id) { return account_of(board_of(device_id).number).used; }

void Charge::acquire(int device_id, size_t bytes) {
  const Board& board = board_of(device_id);
  Account& account = account_of(board.number);
  if (bytes > board.memory_bytes - std::min(account.used, board.memory_bytes)) {
    refuse(ACL_ERROR_RT_MEMORY_ALLOCATION,
           "device {} is out of memory: {} is wanted, and {} of {} is in use; free some, or raise "
           "UPSLOPE_ACL_MEMORY",
           device_id, format_bytes(bytes), format_bytes(account.used),
           format_bytes(board.memory_bytes));
  }
  board_ = board.number;
  bytes_ = bytes;
  resets_ = account.resets;
  state<UsageRecord>().publish(board_, account.used += bytes);
}

void Charge::release() {
  if (bytes_ == 0) return;
  const Locked locked;
  Account& account = account_of(board_);
  if (account.resets == resets_) state<UsageRecord>().publish(board_, account.used -= bytes_);
  bytes_ = 0;
}

void reset_memory_account(int device_id) {
  const int board = board_of(device_id).number;
  account_of(board) = {0, account_of(board).resets + 1};
  state<UsageRecord>().publish(board, 0);
}

}  // namespace upslope::acl
