#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <map>

#include "acl/check/hazards.h"
#include "acl/rt/context.h"
#include "acl/rt/mailbox.h"

using namespace upslope::acl;

namespace {

// By thread id. A mailbox lasts while a stream or a callback refers to it.
using Mailboxes = std::map<uint64_t, std::weak_ptr<Mailbox>>;

// The calling thread's mailbox, or null. Programs subscribe with pthread_self() or with gettid().
std::shared_ptr<Mailbox> own_mailbox() {
  for (const uint64_t thread :
       {uint64_t{pthread_self()}, static_cast<uint64_t>(syscall(SYS_gettid))}) {
    const auto found = state<Mailboxes>().find(thread);
    if (found != state<Mailboxes>().end() && !found->second.expired()) return found->second.lock();
  }
  return nullptr;
}

// When a thread exits, wakes the streams that are waiting for it to run a callback.
struct ExitNotice {
  ~ExitNotice() {
    const Locked locked;
    const auto mailbox = own_mailbox();
    if (!mailbox) return;
    mailbox->has_exited = true;
    mailbox->ready.clear();
    state<Mailboxes>().erase(mailbox->thread);
    progress().notify_all();
  }
};

void run(Callback& callback) {
  struct Completion {
    Callback& callback;
    ~Completion() {
      callback.is_done = true;
      progress().notify_all();
    }
  } const completion{callback};
  callback.has_started = true;
  acknowledge(callback.position);
  const InCallback in_callback(callback.blocks ? callback.position.stream.get() : nullptr);
  const Unlocked unlocked;
  callback.function();
}

}  // namespace

bool upslope::acl::Mailbox::belongs_to_this_thread() const { return own_mailbox().get() == this; }

std::shared_ptr<Mailbox> upslope::acl::mailbox_of(uint64_t thread) {
  std::erase_if(state<Mailboxes>(), [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Mailbox> mailbox = state<Mailboxes>()[thread].lock();
  if (!mailbox) state<Mailboxes>()[thread] = mailbox = std::make_shared<Mailbox>(Mailbox{thread});
  progress().notify_all();
  return mailbox;
}

void upslope::acl::deliver(const std::shared_ptr<Callback>& callback) {
  Mailbox& mailbox = *callback->mailbox;
  if (!mailbox.has_exited) mailbox.ready.push_back(callback);
  progress().notify_all();
  if (callback->blocks) callback->position.stream->wait_for_callback(*callback);
  if (callback->is_done || (!callback->blocks && !mailbox.has_exited)) return;
  std::erase(mailbox.ready, callback);
  refuse(ACL_ERROR_RT_STREAM_NO_CB_REG,
         "a callback never ran, because its thread {} first; synchronize the stream before that",
         mailbox.has_exited ? "exited" : "was unsubscribed");
}

aclError aclrtSubscribeReport(uint64_t thread, aclrtStream handle) {
  return status_of(__func__, [&] {
    const auto stream = stream_of(handle);
    if (stream->subscriber) {
      refuse(ACL_ERROR_RT_STREAM_SUBSCRIBE,
             "thread {} is already subscribed to the stream; unsubscribe it first",
             stream->subscriber->thread);
    }
    stream->subscriber = mailbox_of(thread);
    const int device_id = current_context()->device_id;
    if (std::exchange(stream->subscriber->device_id, device_id).value_or(device_id) != device_id)
      report("aclrtSubscribeReport: on a board, one thread cannot serve streams of two devices");
  });
}

aclError aclrtUnSubscribeReport(uint64_t thread, aclrtStream handle) {
  return status_of(__func__, [&] {
    const auto stream = handle == nullptr ? stream_of(handle) : get<TaskStream>(handle);
    if (!stream->subscriber || stream->subscriber->thread != thread) {
      refuse(ACL_ERROR_RT_STREAM_SUBSCRIBE, "thread {} is not subscribed to the stream", thread);
    }
    stream->subscriber.reset();
    progress().notify_all();
  });
}

aclError aclrtLaunchCallback(aclrtCallback function, void* argument, aclrtCallbackBlockType type,
                             aclrtStream handle) {
  return status_of(__func__, [&] {
    if (function == nullptr) refuse(ACL_ERROR_INVALID_PARAM, "the callback is null");
    if (type != ACL_CALLBACK_BLOCK && type != ACL_CALLBACK_NO_BLOCK) {
      refuse(ACL_ERROR_INVALID_PARAM, "the block type is {}, not 0 or 1", static_cast<int>(type));
    }
    if (type == ACL_CALLBACK_NO_BLOCK && current_chip() == Chip::ascend310)
      report("aclrtLaunchCallback: an Ascend310 takes only ACL_CALLBACK_BLOCK");
    const auto stream = stream_of(handle);
    if (!stream->subscriber) {
      refuse(ACL_ERROR_RT_STREAM_NO_CB_REG,
             "no thread is subscribed to the stream; call aclrtSubscribeReport first");
    }
    const auto callback =
        std::make_shared<Callback>(Callback{.function = [=] { function(argument); },
                                            .blocks = type == ACL_CALLBACK_BLOCK,
                                            .mailbox = stream->subscriber});
    callback->position = stream->enqueue([callback] { deliver(callback); });
  });
}

aclError aclrtProcessReport(int32_t timeout) {
  return status_of(__func__, [&] {
    static thread_local const ExitNotice notice;
    if (timeout == 0) report("aclrtProcessReport: on a board, the timeout must be -1 or above 0");
    // Programs start this thread before they subscribe it, so first wait briefly for the
    // subscription.
    const Deadline deadline = deadline_after(timeout);
    wait(
        progress(), [] { return own_mailbox() != nullptr; },
        deadline ? deadline : deadline_after(1000));
    wait(progress(), [] { return !own_mailbox() || !own_mailbox()->ready.empty(); }, deadline);
    const auto mailbox = own_mailbox();
    if (!mailbox)
      throw Failure(ACL_ERROR_RT_THREAD_SUBSCRIBE, "this thread is not subscribed to any stream",
                    /*is_expected=*/true);
    if (mailbox->ready.empty())
      throw Failure(ACL_ERROR_RT_REPORT_TIMEOUT, "no callback came in time", /*is_expected=*/true);
    while (!mailbox->ready.empty()) {
      const auto callback = std::move(mailbox->ready.front());
      mailbox->ready.pop_front();
      run(*callback);
    }
  });
}

aclError aclrtSetExceptionInfoCallback(aclrtExceptionInfoCallback) { return ACL_SUCCESS; }
uint32_t aclrtGetTaskIdFromExceptionInfo(const aclrtExceptionInfo*) { return UINT32_MAX; }
uint32_t aclrtGetStreamIdFromExceptionInfo(const aclrtExceptionInfo*) { return UINT32_MAX; }
uint32_t aclrtGetThreadIdFromExceptionInfo(const aclrtExceptionInfo*) { return UINT32_MAX; }
uint32_t aclrtGetDeviceIdFromExceptionInfo(const aclrtExceptionInfo*) { return UINT32_MAX; }
uint32_t aclrtGetErrorCodeFromExceptionInfo(const aclrtExceptionInfo*) { return UINT32_MAX; }
