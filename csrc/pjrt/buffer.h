// A framework's handles on arrays.
#ifndef XLA_PY_PJRT_BUFFER_H_
#define XLA_PY_PJRT_BUFFER_H_

#include <mutex>

#include "pjrt/array.h"
#include "pjrt/event.h"
#include "pjrt/packings.h"

namespace xla_py::pjrt {

class Buffer {
 public:
  // Storage that `is_shared` with another library is never written to.
  Buffer(TypePointer type, Memory* memory, Storage storage, FencePointer ready,
         bool is_shared = false)
      : type(std::move(type)),
        memory(memory),
        ready(std::move(ready)),
        storage_(std::move(storage)),
        is_shared_(is_shared) {}

  // One on the host, whose storage the work before `computed` will leave in `place`. So a call
  // that waits its turn holds no memory for its results.
  Buffer(TypePointer type, Memory* memory, std::shared_ptr<Storage> place, LatchPointer computed)
      : type(std::move(type)),
        memory(memory),
        computed(std::move(computed)),
        place_(std::move(place)) {}

  // Another handle on the same elements, for work that runs later.
  std::unique_ptr<Buffer> HandOver();

  // Null while another library could write to its elements.
  ContentsPointer FixedContents();
  // Its address has been given out. A view uses that only until its Unpin.
  void Expose(bool is_for_view);

  // Waits until it is computed. Fails if that fails, or if the buffer was deleted.
  Storage Read();
  Storage ReadBytes(int64_t offset, int64_t size);
  Source AsSource() { return {Read(), type->Strides(), memory->home}; }
  // As Read, for another library, whose work on it may outlast its hold.
  Storage Share();
  // Deletes the buffer, unless a view of it exists. True if its storage may then be overwritten,
  // once nothing else that called Read holds it.
  bool Donate();
  void Delete();
  bool IsDeleted();

  // The memory stays, for a view such as NumPy's, until as many calls of Unpin.
  void Pin();
  void Unpin();

  const TypePointer type;
  Memory* const memory;
  const FencePointer ready;     // Null on the host.
  const LatchPointer computed;  // Null unless it comes from a call that returned early.

 private:
  std::mutex mutex_;
  std::shared_ptr<Storage> place_;  // Until the first Read.
  Storage storage_;
  std::vector<Storage> pins_;
  ContentsPointer contents_;
  bool is_shared_ = false, is_exposed_ = false;
};

// The buffer whose address this thread asked for last. It is how the embedder, whose framework
// hides buffers, finds one.
inline thread_local Buffer* last_addressed = nullptr;

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_BUFFER_H_
