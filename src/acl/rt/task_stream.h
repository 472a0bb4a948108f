// A queue of tasks with a thread of its own. Everything here needs the lock.
#pragma once

#include <deque>
#include <functional>

#include "acl/support/handles.h"

namespace upslope::acl {

struct Callback;
struct Mailbox;
class TaskStream;

// A stream's tasks up to and including that one. They count from 1.
struct Position {
  std::shared_ptr<TaskStream> stream;
  uint64_t task = 0;

  bool is_reached() const;
  // Whether the program has been told that it is reached. Only then may it count on that.
  bool is_acknowledged() const;
};

class TaskStream : public Object, public std::enable_shared_from_this<TaskStream> {
 public:
  static constexpr Kind kKind = Kind::stream;

  // The task starts with the lock held. What it throws is kept for synchronize.
  Position enqueue(std::function<void()> task);
  Position end() { return {shared_from_this(), enqueued_}; }

  // Holds the later tasks until that position is reached.
  void enqueue_wait(const Position& other);
  // For a task that holds the stream until the subscriber has run the callback, or is gone.
  void wait_for_callback(const Callback& callback);

  // Waits for all tasks, and throws the first failure among them.
  void synchronize(Deadline deadline = {});
  // Waits for all tasks, and ends the thread.
  void close();
  bool is_closed() const { return is_closed_; }

  const void* context = nullptr;
  std::shared_ptr<Mailbox> subscriber;

 private:
  friend struct Position;
  friend bool wait_for(const Position& position, Deadline deadline);
  friend void acknowledge(const Position& position);

  void serve();
  // The mailbox whose thread must act before that task can end, if any.
  const Mailbox* blocker(uint64_t task) const;

  std::deque<std::function<void()>> tasks_;
  std::condition_variable has_work_;
  uint64_t enqueued_ = 0;
  uint64_t finished_ = 0;
  std::optional<Failure> failure_;
  bool is_closed_ = false;

  // What the running task waits for.
  const Callback* awaited_callback_ = nullptr;
  Position awaited_position_;

  // Kept only while checking.
  uint64_t acknowledged_ = 0;
  std::deque<std::pair<uint64_t, Position>> waits_;
};

// Notified whenever a task or a callback ends, or starts to wait.
std::condition_variable& progress();

// False if the deadline passes first. Refuses to wait for ever on this very thread.
bool wait_for(const Position& position, Deadline deadline = {});

// Notes that the program now knows the position, and all that it waited for, to be reached.
void acknowledge(const Position& position);

}  // namespace upslope::acl
