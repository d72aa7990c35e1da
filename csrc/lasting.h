// A static object that is never destroyed, since other threads may use it while the process exits.
// Unlike one from `new`, it goes with a library that is unloaded.
#ifndef XLA_PY_LASTING_H_
#define XLA_PY_LASTING_H_

#include <new>

namespace xla_py {

template <class T>
class Lasting {
 public:
  Lasting() { Renew(); }

  // Abandons the object, as a forked child must if it has locks or threads.
  void Renew() { new (bytes_) T; }

  T& operator*() { return *std::launder(reinterpret_cast<T*>(bytes_)); }
  T* operator->() { return &**this; }

 private:
  alignas(T) unsigned char bytes_[sizeof(T)];
};

}  // namespace xla_py

#endif  // XLA_PY_LASTING_H_
